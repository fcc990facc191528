"""The turns of phrase of ``cues`` in other languages.

Each kind has German, French, Spanish, Portuguese, Italian, Dutch, Polish, Russian, Turkish, Vietnamese and
Indonesian, and after the semicolon Japanese, Korean, Thai and some Hindi, found inside a word too. All are
tried on a text in any other language, since neighbours are easily taken for each other.
"""

import re
import unicodedata
from functools import cache
from typing import Literal

from ovmem.text.languages import other_language
from ovmem.text.terms import LONG_CHARS

Phrase = Literal["today", "yesterday", "before", "resume", "question", "ours", "change", "thanks", "courtesy"]

_PHRASES: dict[Phrase, str] = {
    "today": "heute|aujourd.hui|hoy|hoje|oggi|vandaag|dzisiaj|dziś|сегодня|bugün|hôm nay|hari ini"
    ";今日|今朝|오늘|วันนี้",
    "yesterday": r"gestern|(?:fait|était|dit|décidé|changé|d) ?.?hier|hier soir|ayer|anoche|ontem"
    r"|ieri|gisteren"
    "|wczoraj|вчера|dün|hôm qua|kemarin;昨日|昨夜|어제|เมื่อวาน",
    "before": r"(?:letzte|vorige)[sn]? mal|schon (?:ein)?mal|damals|erinnerst"
    r"|(?:dernière|autre) fois|déjà (?:eu|vu)"
    r"|souviens|[uú]ltima (?:vez|volta)|vez pas+ada|vez anterior|recuerdas|te acuerdas|lembra|volta scorsa"
    r"|ricordi|(?:vorige|laatste) keer|al eerder|ostatnio|(?:ostatnim|poprzednim) razem|pamiętasz|прошлый раз"
    r"|раньше|помнишь|уже было|geçen sefer\w*|daha önce|lần trước|terakhir kali|sebelumnya"
    ";पिछली बार|前回|この前|以前|前にも|覚えて|지난 ?번|저번|예전에|전에도|기억나|(?:ครั้ง|คราว)(?:ที่แล้ว|ก่อน)",
    "resume": "wo waren wir|stehen ?geblieben|où en (?:étions|était|est)"
    r"|dónde (?:nos quedamos|lo dejamos|estábamos)"
    "|onde (?:paramos|estávamos)|dove eravamo|waar waren we|czym skończyliśmy|остановились|nerede kalmıştık"
    "|đến đâu rồi|sampai mana;どこまで|続きから|어디까지|ถึงไหน",
    "question": "warum|wieso|welche[rsmn]?|pourquoi|quel(?:le)?s?|por qu[eé]|cuál|cómo|qual|waarom|welke"
    "|dlaczego|почему|како[йем]|neden|hangi|tại sao|kenapa"
    r";[でま]すか|っけ|なぜ|나요|까요|뭐|어떻게|ไหม|อย่างไร|ยังไง|ไหน|กี่|อะไร|ทำไม",
    "ours": r"wir|unser\w*|nous|notre|nos|nuestr[oa]s?|noss[oa]s?|nostr[oaie]"
    r"|\w{2,}(?:[aei]mos|iamo)|wij|onze"
    r"|nasz\w*|мы|нас|наш\w*|biz|bizim|chúng ta|kita|kami;私たち|うちの|我々|우리|저희|เรา",
    "change": "nicht mehr|umgestellt|gewechselt|umgezogen|ersetzt|ab (?:jetzt|sofort)|désormais|remplac[ée]e?"
    "|migr[ée]|ya no|cambiamos|migramos|reemplaza|não mais|mudamos|substitui|non più|sostituisce|niet meer"
    "|overgestapt|już nie|przeszliśmy|больше не|перешли|переехали|теперь|artık|chuyển sang|tidak lagi"
    ";に変更|に移行|に切り替え|廃止|로 (?:변경|바꿨|옮겼|전환)|더 이상|เปลี่ยน(?:เป็น|ไป|มา)|เลิกใช้",
    "thanks": r"danke\w*|merci|gracias|obrigad[oa]|valeu|grazie|bedankt|dzięk\w+|спасибо|дякую|teşekkür\w*"
    r"|cảm ơn|terima kasih;ありがと|(?:감사[합해]|고마워|고맙)\w*|ขอบคุณ|धन्यवाद|शुक्रिया|شكرا",
    "courtesy": r"bitte|sieht \w+ aus|mach weiter|passt|pla[iî]t|continue[zr]?|parfait|por favor|contin[uú]a"
    r"|perfe(?:[ckt]|i)to?|per favore|ga door|kontynuuj|пожалуйста|продолжай\w*|отлично|выглядит|lütfen"
    r"|devam|tiếp tục|lanjut\w*|genial"
    r";お?願い|続けて|進めて|了解|大丈夫|お疲れ様?|(?:좋[아네습]|계속|부탁)\w*|주세요"
    "|ครับ|ค่ะ|ดูดี|ดีมาก|ทำต่อ|หน่อย|कृपया|आगे बढ़|जारी रख",
}


def says(text: str, *kinds: Phrase) -> bool:
    """Whether a text in another language has a phrase of one of these kinds."""
    if not other_language(text):
        return False
    text = unicodedata.normalize("NFKC", text[:LONG_CHARS])
    return any(_pattern(kind).search(text) for kind in kinds)


def without(text: str, *kinds: Phrase) -> str:
    text = unicodedata.normalize("NFKC", text)
    for kind in kinds:
        text = _pattern(kind).sub(" ", text)
    return text


@cache
def _pattern(kind: Phrase) -> re.Pattern[str]:
    spaced, _, unspaced = unicodedata.normalize("NFKC", _PHRASES[kind]).partition(";")
    return re.compile(rf"\b(?:{spaced})\b|{unspaced}", re.IGNORECASE)
