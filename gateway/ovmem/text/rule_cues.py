"""How much a sentence sounds like a standing rule.

Some forms say so outright ("from now on", "never" before a verb). The others are general statements and
prohibitions, which read just like a feature's requirements or a bug report. Those count only with support:
they answer something that the assistant did, concern how software is made, or give a reason.
All patterns read ``Sentence.plain``.
"""

import re

from ovmem.text.prose import QUOTED

RULE = 4  # The points that make a rule.

# What an instruction starts with. Verbs that mostly tell of a symptom (fail, look, seem) are left out.
VERBS = frozenset(
    """
    accept access add alias allow amend annotate answer append apply ask assert assume attach avoid await
    begin belong branch bring build bump bundle bypass cache call carry cast catch change check choose cite
    clean clear close come comment commit compare compile configure confirm convert copy cover create
    declare default define delete depend deploy describe disable do document drop edit emit enable encode
    end escape explain export expose extend fetch file finish fix follow force format generate get give go
    group guess handle hardcode have hide hit hold ignore implement import include indent inject inline
    insert install introduce invent keep label land launch leave let link lint list live lock log mark
    mention merge migrate mix mock modify move mutate name nest note omit open output override overwrite
    panic parse pass paste patch pick pin place plan post prefer prefix print publish pull push put query
    raise reach read rebase record refactor reference reformat regenerate register reject release rely
    remove rename replace reply report require reset resolve respond restart return reuse review rewrite
    round run sanitize save say send separate set share ship show sign silence sit skip sleep sort specify
    spell split squash stage start stash stay stick store stub submit suggest summarise summarize suppress
    swallow switch tag take talk target tell test throw touch track treat trust try turn type update upgrade
    upload use validate vendor verify wait wrap write be make
    """.split()  # noqa: SIM905
)
# Nothing that starts with one of these is about things in general.
_PARTICULAR = frozenset(
    """
    the this that these those it its it's thats that's there there's theres here i i'm im i've ive i'd i'll
    we we're you you're ur u your my our his her he she they their them what whats why how where who which
    when if is are was were does did can could would should will some both a an one two to for of in on at
    with from as so then now not no don't dont do never always only let's lets looks seems maybe
    """.split()  # noqa: SIM905
)

_NOT = r"(?:don'?t|do not)"
_YOU = r"(?:you|u)"
_CLAUSE_BREAK = re.compile(
    r"[,;:](?:\s+|$)|[，；：]|\s[-–—]+\s|—|\s(?=but |otherwise |because |so every"
    r"|(?:and|so) (?:we|i|please|always|never|don'?t)\b)"
)
_FILLER = re.compile(
    r"(?:(?:just so you know|by the way|the thing is|one (?:more )?thing(?: though)?|ok(?:ay)?|k|fine|good"
    r"|great|nice|thanks|yes|yeah|but|and|also|so|oh|um+|uh+|btw|fyi|please|pls|plz|just|ugh|argh|ffs|hm+"
    r"|wait|nope|nah|hey|actually|again|seriously|important|note)\b[\s,.!:]*|no[,.!]+\s+"
    r"|(?:不是|不对|不行|好的?|嗯|行|对了)\s+|另外|还有|但是?|请|麻烦)*"
)
# A polite way into an instruction, which is judged as if it were not there.
_COURTESY = re.compile(
    r"(?:remember to|make sure(?: to| that)?(?: you)?|be sure to"
    r"|(?:can|could|would|will) (?:you|u|we)(?: please)?|let'?s(?= always| never| not| stop)"
    r"|i(?: really)?(?: want| need|'d like| would like| would ask) (?:you|us) to"
    r"|it(?:'?s| is) important that) "
)
_WORD = re.compile(rf"[\w{QUOTED}][\w{QUOTED}'./()-]*")

_ONE_OFF = re.compile(
    r"\b(?:this (?:time|once|one|pr|change|commit|task|run|session|branch|case|ticket|step|round|week)"
    r"|for (?:now|the moment|this|today)|right now|today|tonight|tomorrow|just once"
    r"|temporarily|at the moment|while (?:i|we)|never ?mind)\b(?! (?:repo|project|codebase))"
    r"|这次|本次|这回|暂时|今天|今晚|明天|目前|临时|先别|先不|先留|等我(?!确认)|再说"
)
_TIME_LIMIT = re.compile(r"\b(?:yet|until|till)\b")
_FORECAST = re.compile(r"\b(?:i|we)(?:'ll| will)\b|\bon,? it'?s\b|[后次].{1,6}[再是]")
_QUESTION = re.compile(
    r"[?？]\W*$|^(?:why|what|whats|how|where|wheres|which|who|is|are|does|did|should|shall|do (?:we|you|i))\b"
    r"|(?:吗|呢|么|没有?)\W*$|为什么|为啥|是不是|要不要|能不能"
)
_REQUEST = re.compile(
    r"(?:please )?(?:can|could|would|will) (?:you|u|we) (?:please )?(?:always|never|stop|not)"
)
_HEDGE = re.compile(r"\b(?:might|maybe|probably|perhaps|someday|i guess|wonder|used to)\b|可能|也许|或许")

EVERYWHERE = re.compile(
    r"\b(?:(?:in|for|across|on|to) (?:all|every|any)(?: of)?(?: my| our| the)?(?: other)? (?:projects?"
    r"|repos?|repositor(?:y|ies)|codebases?)|across (?:projects|repos)"
    r"|(?:whatever|whichever|no matter (?:the|which|what)|regardless of(?: the)?"
    r"|not (?:just|only)(?: in)? this) (?:project|repo)|(?:global (?:rule|preference)"
    r"|remember(?: this| that)? globally)|in (?:allen|jedem) projekt(?:en)?|en todos (?:los|mis) proyectos"
    r"|dans tous (?:les|mes) projets)\b|(?:所有|任何|每个|全部|哪个)的?(?:项目|仓库)"
)
FROM_NOW_ON = re.compile(
    r"\b(?:from (?:now|here) on|going forward(?! with)|moving forward(?! with)|henceforth"
    r"|in (?:the )?future|for (?:the )?future(?: reference)?(?=[,:])|ab (?:jetzt|sofort)|von nun an"
    r"|in zukunft|a partir de (?:ahora|agora)|de ahora en adelante|désormais|dorénavant"
    r"|à partir de maintenant|d'ora in poi)\b|отныне|впредь|(?:^|[，,\s]|你|那|请)(?:以后|今后|往后|下次"
    r"|下回)(?!都是|会|有空|再[^也])|从现在(?:起|开始)|今後は|これからは|앞으로는"
)
_CUSTOM = re.compile(
    r"\b(?:as a (?:general )?rule|(?:house|general|ground|standing|team|new) rules?(?=:)|^rules?(?=:)"
    r"|(?:our|the team|house|project) (?:convention|style|policy|standard|rule)s?(?: here)? (?:is|are)"
    r"|(?:that'?s|this is) (?:how we do|our (?:convention|style|rule|policy)|the (?:rule|convention))"
    r"|that (?:goes|holds|applies) (?:for|to)|for the whole (?:codebase|repo|project)"
    r"|keep doing (?:so|that|it)|no exceptions|off limits|under no circumstances|the way we work"
    r"|make it a rule|the rule (?:here )?is|keep it that way|we agreed on no|(?:is|are) forbidden"
    r"|it is our (?:practice|custom)|needs? my (?:approval|sign-off|ok)"
    r"|same (?:goes )?for (?:any|all|every)\w*|around here|how many times|i keep telling)\b"
    r"|(?:^|, )(?:ever|always|every time)\W*$|, ever\b|我们的(?:规范|约定|规矩|习惯)|[是有]个?(?:规矩|约定)"
    r"|约定好|说过(?:了|多少)"
)
_WE_DO = (
    r"use|do|write|mock|commit|push|squash|rebase|merge|deploy|skip|put|allow|log|store|edit|touch|call"
    r"|throw|name|indent|keep|pin|import|hardcode|run|test|ship|release|format|prefix|wrap|catch|let|follow"
    r"|add|check|prefer"
)
_HERE = r"(?:(?:around |in )?here|in (?:this|our) (?:repo|repository|project|codebase|team|code))"
_PLACE = re.compile(
    r"\b(?:in (?:this|our) (?:repo|repository|project|codebase|team|code|shop)|^with us"
    r"|^on (?:this|our) team|in general|generally|normally|(?:like|as) everywhere else"
    r"|(?:same as|like) the rest of (?:the|our) (?:code\w*|repo|project)|as a matter of course)\b"
    r"|我们(?:一般|通常|向来|这边|不接受)|平时(?!都是)|有要求"
)
_OUTRIGHT = re.compile(
    rf"(?:{_YOU} (?:should|must|need to|have to|are to) (?:always|never)|{_NOT} (?:you )?ever|never ever"
    rf"|(?:{_HERE} )?we (?:always|never|only|{_NOT}(?: ever)?) (?:{_WE_DO})\b(?! (?:it|that|this|the|out)\b"
    rf"|.* there\b)|{_HERE} we (?:{_WE_DO})\b|we (?:{_WE_DO})\b.*(?:\b{_HERE}(?! so)|, (?:not|never)"
    r"|instead of|rather than)\b|(?:stop|quit) (?:using|adding|writing|creating|putting|asking|making"
    r"|committing|pushing|apologi|saying|telling|explaining|summari|guessing|touching|changing|editing"
    r"|mocking|leaving|wrapping|suggesting|reformatting|rewriting|hardcoding|inventing"
    r"|being)(?!\w* (?:the|that|this|it)\b)|i (?:always |generally |usually |much "
    r"|strongly )?prefer (?!the\b|this|that|it\b|your|option|\w\b)"
    rf"|i(?:'d| would) (?:rather|prefer) {_YOU}\b|i (?:always|never) want\b"
    r"|i(?:'d| would) rather we (?:didn'?t|did not|not|never)"
    r"|we never (?:say|show|tell|send|share|expose|return|rename|delete"
    r"|change)\b(?! (?:it|that|this|the)\b)|(?:you'?re|you are) not (?:supposed|allowed) to"
    rf"|{_NOT} .* (?:by hand|manually|any ?more)\b|(?:wir (?:benutzen|verwenden|nutzen"
    r"|schreiben) .*\b(?:immer|nie|niemals|keine?|nur)|nunca (?:uses|hagas|pongas|subas|use|faça)"
    r"|(?:aquí )?(?:siempre|nunca|sempre) usamos|(?:ne fais|n'utilise|ne mets) jamais|utilise toujours"
    r"|никогда не \w+[йь](?:те)?|всегда используй)\b|(?:ask|check with|confirm with|tell"
    r"|warn)(?: me)? (?:first )?before (?!\w+ (?:the|that|this|it)\b|you \w+ (?:the|that|this|it)\b)"
    r"|keep (?:your )?(?:answers|replies|responses|explanations)\b|by default,? (?:use|run|write|put|keep)"
    rf"|{_NOT} .* (?:on your own|by yourself|unless i (?:ask|say|tell))"
    rf"|(?:i )?{_NOT} .* without (?:asking|checking with|telling|my )|no .* without asking)"
)
# Which of these a project uses is never a matter of one change.
_TOOLS = "p?npm|yarn|bun|pip|uv|poetry|conda|jest|vitest|mocha|pytest|unittest|tabs|spaces|maven|gradle"
_TOOL_CHOICE = re.compile(rf"use (?:{_TOOLS}) (?:here )?(?:not|never|instead of|rather than) (?:{_TOOLS})\b")
_ADVERB_FIRST = re.compile(r"(?:always|never|next time(?: you [^,]+)?,?(?: please| just)?) (\w[\w'-]*)")
_NO_VERB = re.compile(
    r"the|a|an|same|been|seen|heard|had|got|mind|on|off|in|at|it|i|we|true|false|null|again"
)
_WHENEVER = re.compile(
    rf"(?:(whenever|(?:every|any|each) ?time)|when|if|before|after) {_YOU}(?:'re"
    r"| are)? (\w+)( (?:a|an|any|\w+s)\b)?"
)
_PROHIBITION = re.compile(
    rf"(?:{_NOT}|avoid|{_YOU} (?:shouldn'?t|mustn'?t|must not|should not)|no more) (?!know|think|worry"
    r"|bother|care|see|understand|get|need|want|like|mind|have|forget|remember)"
    r"|no (?!idea|need|problem|worries|thanks|luck|change|error|i\b|it|that|the|this|we\b|you|not|no\b|wait"
    r"|such|\w+ at all|\w+ (?:named|found))\S+"
)
_FORBIDS_ONE_THING = re.compile(
    r"\S+(?: not)?(?: \w+)? (?:the|that|my|anything)\b|\S+(?: (?!use)\w+){1,2}\W*$"
)
_FORBIDS_A_HABIT = re.compile(rf"{_NOT} (?:use (?!an? )|(?:{_WE_DO}) (?:\S+ )?\w+[^s\W]s\b)")
_CHOICE = re.compile(
    r"(?:use|prefer|stick (?:to|with)|only (?:use|touch|change|edit|write)) |i (?:hate|can'?t stand) "
    r"|we (?:use|write|log|keep|put|name|store|follow|indent) |.{2,40} only(?: for .*| please)?\W*$"
    r"|.{2,30}s over \w+|(?:keep|leave) (?:\w+ )?\w+s (?:out of|under|short|small)"
)
_PRACTICE = re.compile(
    rf"(?:we|the team) (?:(?:{_NOT}|doesn'?t) )?(?:{_WE_DO}|vendor)s? (?!it|that|this|out)"
    r"|(?:i (?:like|want) )?one \w+ per |i(?: want| like| need|'d like| would like) (?:every|all|any|each"
    r"|.* always\b)|whenever .* (?:has to|have to|must|should)|for (?:any|every)thing "
    rf"|i {_NOT} (?:ever )?want to see |[^,]{{2,40}} (?:for|on|in) (?:(?:every|any) \w+|anything|everything)"
)
_NORM = re.compile(
    r"(?:must|ha(?:ve|s) to|should|needs?|belongs?|stays?|lives?|go(?:es)?|requires?|gets?|always|never"
    r"|only|can only|(?:comes?|starts?|ends?|begins?) (?:from|with)"
    r"|(?:is|are) (?:always|never|only|not allowed|banned|forbidden))\b"
)
_TIMELESS = re.compile(
    r"(?!(?:i|it|this|that|there|you|they|he|she|which)\b)(?:\S+ ){1,5}(?:(?:is|are) (?:\w+ly "
    r"|not )?(?:\w{2,}ed|kept|held|written|done|made|run|built|put|set|given|read|sent|private)"
    r"|(?:start|begin|end|come|live|belong|stay|goe)s (?:with|from|in|through|first|before|after)"
    r"|comes? (?:before|first))\b"
)
_UNIVERSAL = re.compile(
    r"\b(?:all|every|each|any|anything|everything|everywhere|anywhere|nothing|always|never|only|by default)\b"
    r"|所有|任何|每个|每次|凡是|都|只"
)
_POINTING = re.compile(
    r"\b(?:this|that one|(?:in|of|on) that|those|these|(?<!around )here|there|the first)\b"
    r"(?! (?:repo|project|codebase))|^(?:\S+ ){0,3}it\b|这个|那个|这里|这儿|这两|那里"
)
_CRAFT = re.compile(
    r"\b(?:commit|branch|ticket|review|generated|prs?\b|pull request|merg|rebas|push|test|spec|fixture|mock"
    r"|assert|migration|schema|quer(?:y|ies)|sql|log(?:s|ging|ged)?\b|comment(?:s\b)|docstring|docs\b"
    r"|changelog|depend|packages?|librar|import|export|types?\b|function|method|class|variable|constant"
    r"|component|module|helper|script|config|secret|credential|env\b|exception|error|endpoint|api\b|handler"
    r"|controller|service|code|lint|format|style|naming|indent|spelling|ci\b|deploy|prod|staging|resource"
    r"|release|version|command|director|folder|flag|todo|hardcod|refactor|timestamp|string|files\b|db\b"
    r"|database|thread|repo)|提交|分支|测试|注释|日志|依赖|接口|配置|代码|命名|函数|变量|组件|脚本|异常"
    r"|密钥|数据库|迁移|文档|目录|文件|字段|写死|硬编码|仓库|变量名|线上|样式|部署|上线"
)
_PRODUCT = re.compile(
    r"\b(?:users?|admins?|customers?|guests?|visitors?|members?|buttons?|modal|page|screen|rows?|cards?|click"
    r"|hover|tap)\b(?![ -](?:facing|data|visible))|用户(?!手机|数据|信息)|按钮|页面(?!里)|弹窗|点击"
)
_SYMPTOM = re.compile(
    r"\b(?:still|(?:is|are|keeps?) (?!\w*thing|string)\w+ing|fail(?:s|ed|ing)?|passing|broken|crash\w*"
    r"|hangs?|wrong|missing|slow|red|empty|blank|twice|happens?|fine|locally|now(?=\W*$)|finish"
    r"|out of memory|shows?|wont|won't|since|was|were|[45]\d\d|pass(?:es|ed)?(?=\W*$|,))\b|报错|挂了|失败"
    r"|卡住|闪退|超时|坏了|崩|总是|老是|都会|还是|(?<!过)不了|看到|完了"
)
_BUILD_IT = re.compile(
    r"\b(?:implement|add (?:a |the |some )?(?:validation|check)|make (?:it so|sure the|the)|so that the"
    r"|^add an? .* so)\b|加个|实现"
)
_TASK = re.compile(
    r"(?:implement|build|create|write|add|make|refactor|fix|investigate|look into|port|migrate|convert|set up"
    r"|design|generate|i need|i want an?|let'?s|we need)\b|帮我|写个|写一|实现|做个|做一|加个|重构"
)
_ABOUT_US = re.compile(r"\b(?:we|i|me|you|use|using)\b|我|用")
_REASON = re.compile(
    r"\b(?:because|otherwise|since the|or (?:else|the|it|we)|so (?:that|we|i|it|\w+ (?:can|works?))|instead"
    r"|rather than)\b|, (?:so|as|or|since|however|not|never|no|we|i|it|it'?s|they|the|our|easier)\b"
    r"|\b(?:not|never) (?:in|from|on|the|bare)\b|不然|否则|因为|免得|以免|而不是|[，,].{0,8}会"
    r"|[，,]\s*(?:别|不要|不能)"
)
_DISSENT = re.compile(
    r"(?:no+|nope|nah|ugh+|argh|ffs|oi|wtf|whoa|woah|hm+|wait|hold on|hang on|wrong|stop|what\?|yikes|eh"
    r"|um+)\b|.*\bbut\b|不对|不是|不行|错了|等等|停|哎|唉"
)
_REPROACH = re.compile(
    rf"\b(?:why (?:did|do|are|would|have) {_YOU}|why(?: is|'s| are) (?:there|this|that|it)|where'?s the"
    rf"|where is the|(?<!when )(?<!if )(?<!can )(?<!did )(?<!have ){_YOU}(?:'ve| have| just)? (?:\w+ed|keep"
    r"|forgot|left|put|ran|wrote|made|did|didn'?t|broke|took|set|built|sent)|(?:you'?re|you are|ur) \w+ing"
    r"|you went|(?:is|are) too \w+|is not good|not like that|(?:revert|undo) (?:that|it|this)"
    r"|(?:put|change|move) \w+ back|take (?:that|it) out|wrong (?:place|way|folder))\b"
    r"|^(?:\w{1,4}[,.]? (?<!see )){0,2}(?:that(?:'?s| is)? (?!works|looks|worked|fine|good|great|it\b"
    r"|all\b|right|better|not it|odd|weird|strange|broke|did|fixed|helped|makes sense"
    r"|was (?:it|quick|fast))|too \w+\W*$)|^not (?!sure|yet|now|really|bad|work|that one)|^why \S+\?"
    r"|\bthis (?:one )?(?:doesn|isn|has)|^(?:the|your) \w+ has (?:no|an?) "
    r"|^i (?:see|notice|noticed) (?!that (?:it|the \w+ (?:is|are)) )|^your (?!\w+ looks)"
    r"|^there(?: is|'s| are) .* in (?:that|the|your)\b|^(?:those|these) are |^(?:\S+ ){1,4}again[.?!]"
    r"|really\?|\bi(?: have|'?ve)?(?: already)? (?:told you|said this)|[?？!！]{2}|我看你|怎么用了"
    r"|不是让你|你改了|太随便|你怎么|你直接|怎么又|怎么能|谁让你|你又|^又|你这|你把|改回|撤[销回]|不是这样"
    r"|[啊呀]！"
)

_ZH_OUTRIGHT = re.compile(
    r"一律|永远(?:不要|别|不能|不许)|(?:千万|绝对|再也)(?:不要|别|不能)|^(?:别|不要)再"
    r"|(?:别|不要)(?:自己|擅自|随便)|^禁止|严禁|不许|不准(?![确\W]|$)|凡是|统一(?:用|走|放|写|使用)"
    r"|每次.{0,20}都(?:要|得|必须|先|等)|记得每次|(?:先|要)(?:问|[跟和]我(?:确认|说))"
    r"|^(?:我们|咱们)(?:这边|这里|项目里?|团队|组里?)(?:都|只|不|从不).{0,2}[用写走]|前(?:都要|必须|一定要)"
)
_ZH_SITUATION = re.compile("(?:里|中|时候?)(?:不要|别|不能|必须)")
_ZH_NORM = re.compile(
    r"必须|只能|只[用放写许]|都(?:要|得|用|放|走|写|加|存)|一定要|不能(?!用了)|不要(?!了)"
    r"|(?<![特分区类级识个告性])别(?![的人急名])|不得|全部用|只加不|只跑|的时候要|我不喜欢(?!这|那)"
    r"|先打个招呼|不接受|不用(?![了管谢改传])|要先|只做|^不然|^否则|^我们是|每个.{1,30}[要都建]"
)


def points(sentence: str, *, protest: int = 0) -> int:
    """``protest`` is what the function of that name gives for the prompt."""
    sentence = _blunt(sentence.rstrip("?") if _REQUEST.search(sentence) else sentence)
    parts = clauses(sentence)
    if not parts or is_one_off(sentence) or _HEDGE.search(sentence) or is_question(sentence):
        return 0
    if FROM_NOW_ON.search(sentence) and not _FORECAST.search(sentence):
        return RULE
    if _BUILD_IT.search(sentence):
        return 0
    craft, reason = bool(_CRAFT.search(sentence)), bool(_REASON.search(sentence))
    if _is_outright(sentence) or any(map(_is_outright, parts)):
        return RULE if protest >= 0 or craft or _ABOUT_US.search(sentence) else 0
    if _TOOL_CHOICE.match(" ".join(parts).removeprefix("no ")):
        return RULE
    custom = _CUSTOM.search(sentence)
    standing = bool(custom or EVERYWHERE.search(sentence) or _PLACE.search(sentence))
    best = 0
    for clause in parts:
        clause = _PLACE.sub("", clause).strip()
        form = _form(clause) or (standing and first_word(clause) in VERBS)
        # "The file is written first" may as well explain a bug, so it needs all the support there is.
        if not form and _TIMELESS.match(clause) and (standing or (protest == 2 and reason and craft)):
            form = 1
        if form:
            against = bool(_POINTING.search(clause)) + bool(_PRODUCT.search(clause))
            against += 2 * bool(_SYMPTOM.search(clause))
            best = max(best, form + bool(_UNIVERSAL.search(clause)) - 2 * against)
    if best <= 0:
        says_what = custom and len(_CUSTOM.sub("", sentence).split()) > 3 and not _SYMPTOM.search(sentence)
        return RULE if says_what else 0
    if first_word(parts[0]) in VERBS and not _form(parts[0]) and not standing:
        best -= 1  # It qualifies the request that the sentence starts with.
    return best + craft + reason + bool(_ZH_SITUATION.search(sentence)) + protest + 2 * standing


def is_one_off(sentence: str) -> bool:
    """A time limit in the reason that follows ("or it hangs until it is killed") does not limit the rule."""
    return bool(_ONE_OFF.search(sentence) or _TIME_LIMIT.search(_CLAUSE_BREAK.split(unfilled(sentence))[0]))


def protest(sentences: list[str]) -> int:
    """2 if a prompt faults the assistant's work or says how things are done, 1 if it only disagrees.

    Below 0 if it sets a task, since what follows is then mostly that task's requirements.
    """
    if any(_REPROACH.search(sentence) or _CUSTOM.search(sentence) for sentence in sentences):
        return 2
    if sentences and _TASK.match(_blunt(sentences[0])):
        return -2
    return int(any(_DISSENT.match(sentence) for sentence in sentences[:2]))


def is_directive(sentence: str) -> bool:
    """Whether a sentence says what to do or not to do, rather than what is so."""
    return any(
        _is_outright(clause)
        or _PROHIBITION.match(clause)
        or _ZH_NORM.search(clause)
        or re.match(
            r"(?:use|prefer|i (?:like|want|hate|dislike|don'?t (?:like|want)))\b|我(?:不?喜欢|习惯)|用",
            clause,
        )
        or (_form(clause) and re.search(r"\b(?:must|should|ha(?:ve|s) to|always|never)\b", clause))
        for clause in clauses(sentence)
    )


def is_question(sentence: str) -> bool:
    return bool(_QUESTION.search(sentence))


def is_complaint(sentence: str) -> bool:
    return bool(_REPROACH.search(sentence))


def clauses(sentence: str) -> list[str]:
    return [clause for part in _CLAUSE_BREAK.split(sentence) if (clause := _blunt(part.strip()))]


def _blunt(clause: str) -> str:
    clause = unfilled(clause)
    if polite := _COURTESY.match(clause):
        return re.sub("^not ", "don't ", unfilled(clause[polite.end() :]))
    return clause


def unfilled(text: str) -> str:
    """``text`` without the "ok, but please" at its start."""
    filler = _FILLER.match(text.lower())
    return text[filler.end() :] if filler else text


def first_word(text: str) -> str:
    return word[0].rstrip(".") if (word := _WORD.match(text)) else ""


def _is_outright(clause: str) -> bool:
    if not clause.isascii() and _ZH_OUTRIGHT.search(clause):
        return not (_PRODUCT.search(clause) or _SYMPTOM.search(clause) or _POINTING.search(clause))
    if _OUTRIGHT.match(clause):
        return True
    if adverb := _ADVERB_FIRST.match(clause):
        word, rest = adverb[1], clause[adverb.end() :]
        if word in ("show", "hide", "display") and not rest.startswith(" me "):
            return False
        # "never works" has lost its subject, and "never tabs for indentation" its verb.
        elliptic = clause.startswith("never") and rest.startswith((" for ", " in ")) and word.endswith("s")
        inflected = word.endswith(("ing", "ed", "s", "n't")) or _NO_VERB.fullmatch(word)
        return word in VERBS or elliptic or bool(rest and not inflected and not clause.startswith("next"))
    if when := _WHENEVER.match(clause):
        works = when[2] in VERBS and when[2] not in ("get", "have", "finish", "open", "go", "hit", "type")
        return bool(
            works and (when[1] or when[3]) and not _SYMPTOM.search(clause) and not _PRODUCT.search(clause)
        )
    return False


def _form(clause: str) -> int:
    """2 for a clause that prescribes something in general, 1 for one that may, else 0."""
    if not clause.isascii() and _ZH_NORM.search(clause):
        return 2
    if _PROHIBITION.match(clause):
        return 1 if _FORBIDS_ONE_THING.match(clause) else 3 if _FORBIDS_A_HABIT.match(clause) else 2
    words = list(_WORD.finditer(clause))
    if len(words) < 3:
        return 0
    first = words[0][0]
    if _PRACTICE.match(clause) and first not in VERBS:
        return 2
    if _CHOICE.match(clause) and (first not in VERBS or first in ("use", "prefer", "stick", "keep", "leave")):
        return 1
    if first in ("a", "an"):  # "A new module needs…" is about every one; "a customer has reported…" is not.
        general = _TIMELESS.match(clause) or any(_NORM.match(clause, word.start()) for word in words[2:5])
        return 2 if general and _CRAFT.search(clause) else int(bool(general))
    if first in _PARTICULAR or (first in VERBS and not words[1][0].endswith("s") and words[1][0] != "code"):
        return 0
    quantified, form = bool(_UNIVERSAL.match(first)) or first == "new", 0
    if quantified and (words[1][0] == "the" or (first == "any" and len(words) < 6)):
        return 0
    for place, word in enumerate(words[1:10], 1):
        plural = words[place - 1][0].endswith("s")
        if _NORM.match(clause, word.start()):
            agrees = (
                plural
                or quantified
                or word[0].endswith("s")
                or any(w[0].endswith("s") for w in words[:place])
            )
            return 2 if agrees and first not in VERBS else max(form, int(plural))
        if word[0] in ("the", "to", "so", "i", "it") and not quantified:
            break
        if (plural and (word[0] in VERBS or word[0] in ("are", "don't", "dont"))) or (
            word[0] in ("is", "doesn't", "doesnt") and _UNIVERSAL.search(clause)
        ):
            form = 1
        elif word[0].removesuffix("s") in VERBS and word[0].endswith("s") and quantified:
            form = 2
    return form
