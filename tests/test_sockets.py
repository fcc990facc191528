"""The sockets between our own processes."""

import os
import stat

from ovmem.system import sockets


def test_a_socket_is_private_and_works_however_long_the_home_folder_is(tmp_path):
    folder = sockets.folder({"HOME": str(tmp_path / ("long" * 40))})
    path = os.path.join(folder, "x" * sockets.MAX_NAME_BYTES)

    listener = sockets.listen(path)
    sockets.connect(path, 5).close()

    assert len(path) < 104 and stat.S_IMODE(os.stat(folder).st_mode) == 0o700
    assert sockets.listen(path) is None
    listener.close()
    assert sockets.connect(path, 5) is None
    assert not os.listdir(folder)
    os.rmdir(folder)


def test_a_folder_that_others_can_enter_or_that_is_a_link_is_not_used(tmp_path):
    env = {"HOME": str(tmp_path)}
    folder = sockets.folder(env)

    os.chmod(folder, 0o755)
    assert sockets.folder(env) is None

    os.rmdir(folder)
    os.symlink(tmp_path, folder)
    assert sockets.folder(env) is None
    os.unlink(folder)
