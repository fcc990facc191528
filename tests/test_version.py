import json

from ovmem import __version__
from tests.harness.installs import ROOT


def test_the_plugin_and_the_changelog_have_the_packages_version():
    plugin = json.loads((ROOT / ".claude-plugin/plugin.json").read_text(encoding="utf-8"))

    assert plugin["version"] == __version__
    assert f"\n## {__version__}\n" in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
