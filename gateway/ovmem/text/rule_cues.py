"""The wordings that speak for and against a rule. They match ``Sentence.plain``."""

from ovmem.text.patterns import Lazy
from ovmem.text.prose import QUOTED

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
PARTICULAR = frozenset(
    """
    the this that these those it its it's thats that's there there's theres here i i'm im i've ive i'd i'll
    we we're you you're ur u your my our his her he she they their them what whats why how where who which
    when if is are was were does did can could would should will some both a an one two to for of in on at
    with from as so then now not no don't dont do never always only let's lets looks seems maybe
    """.split()  # noqa: SIM905
)

_NOT = r"(?:don'?t|do not)"
_YOU = r"(?:you|u)"
CLAUSE_BREAK = Lazy(
    r"[,;:](?:\s+|$)|[，；：]|\s[-–—]+\s|—|\s(?=but |otherwise |because |so every"
    r"|(?:and|so) (?:we|i|please|always|never|don'?t)\b)"
)
FILLER = Lazy(
    r"(?:(?:just so you know|by the way|the thing is|one (?:more )?thing(?: though)?|ok(?:ay)?|k|fine|good"
    r"|great|nice|thanks|yes|yeah|but|and|also|so|oh|um+|uh+|btw|fyi|please|pls|plz|just|ugh|argh|ffs|hm+"
    r"|wait|nope|nah|hey|actually|again|seriously|important|note)\b[\s,.!:]*|no[,.!]+\s+"
    r"|(?:不是|不对|不行|好的?|嗯|行|对了)\s+|另外|还有|但是?|请|麻烦)*"
)
# A polite way into an instruction, which is judged as if it were not there.
COURTESY = Lazy(
    r"(?:remember to|make sure(?: to| that)?(?: you)?|be sure to"
    r"|(?:can|could|would|will) (?:you|u|we)(?: please)?|let'?s(?= always| never| not| stop)"
    r"|i(?: really)?(?: want| need|'d like| would like| would ask) (?:you|us) to"
    r"|it(?:'?s| is) important that) "
)
WORD = Lazy(rf"[\w{QUOTED}][\w{QUOTED}'./()-]*")

# What rules a sentence out.
ONE_OFF = Lazy(
    r"\b(?:this (?:time|once|one|pr|change|commit|task|run|session|branch|case|ticket|step|round|week)"
    r"|for (?:now|the moment|this|today)|right now|today|tonight|tomorrow|just once"
    r"|(?:for|during|over) (?:the (?:next|coming) (?:\w+ ){0,2}(?:minutes?|hours?|days?|weeks?|bit|while)"
    r"|(?:the (?:rest|remainder|duration) of )(?:this|the (?:day|week|session))|the (?:weekend|time being)"
    r"|a (?:bit|while|moment))|this (?:morning|afternoon|evening|weekend)(?! \w+ed\b)"
    r"|temporarily|at the moment|while (?:i|we)|never ?mind)\b(?! (?:repo|project|codebase))"
    r"|这次|本次|这回|暂时|今天|今晚|明天|目前|临时|先别|先不|先留|先.着|先这样|这轮|等我(?!确认)|再说"
)
TIME_LIMIT = Lazy(r"\b(?:yet|until|till)\b")
FORECAST = Lazy(r"\b(?:i|we)(?:'ll| will)\b|\bon,? it'?s\b|[后次].{1,6}[再是]")
QUESTION = Lazy(
    r"[?？]\W*$|^(?:why|what|whats|how|where|wheres|which|who|is|are|does|did|should|shall|do (?:we|you|i))\b"
    r"|, (?:(?:should|shall|can|could|do) (?:we|i)|(?:is|are|does) (?:it|that|this|there|ours)|what do"
    r"|(?:hey )?what'?s|how (?:do|does|come))\b[^.]*$|^any\w* .*\b(?:i|we) (?:should"
    r"|need to) (?:know|worry|look)"
    r"|(?:吗|呢|么|没有?)\W*$|为什么|为啥|是不是|要不要|能不能"
)
REQUEST = Lazy(r"(?:please )?(?:can|could|would|will) (?:you|u|we) (?:please )?(?:always|never|stop|not)")
HEDGE = Lazy(r"\b(?:might|maybe|probably|perhaps|someday|i guess|wonder|used to)\b|可能|也许|或许")

# What says that it is to last, and where.
EVERYWHERE = Lazy(
    r"\b(?:(?:in|for|across|on|to) (?:all|every|any)(?: of)?(?: my| our| the)?(?: other)? (?:projects?"
    r"|repos?|repositor(?:y|ies)|codebases?)|across (?:projects|repos)"
    r"|(?:anything|everything|whatever)(?: else)? (?:i|we) work on"
    r"|(?:whatever|whichever|no matter (?:the|which|what)|regardless of(?: the)?"
    r"|not (?:just|only)(?: in)? this) (?:project|repo)|(?:global (?:rule|preference)"
    r"|remember(?: this| that)? globally)|in (?:allen|jedem) projekt(?:en)?|en todos (?:los|mis) proyectos"
    r"|dans tous (?:les|mes) projets)\b|(?:所有|任何|每个|全部|哪个)的?(?:项目|仓库)"
)
FROM_NOW_ON = Lazy(
    r"\b(?:from (?:now|here) on|going forward(?! with)|moving forward(?! with)|henceforth"
    r"|in (?:the )?future|for (?:the )?future(?: reference)?(?=[,:])|ab (?:jetzt|sofort)|von nun an"
    r"|in zukunft|a partir de (?:ahora|agora)|de ahora en adelante|désormais|dorénavant"
    r"|à partir de maintenant|d'ora in poi)\b|отныне|впредь|(?:^|[，,\s]|你|那|请)(?:以后|今后|往后|下次"
    r"|下回)(?!都是|会|有空|再[^也])|从现在(?:起|开始)|今後は|これからは|앞으로는"
)
CUSTOM = Lazy(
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
PLACE = Lazy(
    r"\b(?:in (?:this|our) (?:repo|repository|project|codebase|team|code|shop)|^with us"
    r"|^on (?:this|our) team|in general|generally|normally|(?:like|as) everywhere else"
    r"|(?:same as|like) the rest of (?:the|our) (?:code\w*|repo|project)|as a matter of course)\b"
    r"|我们(?:一般|通常|向来|这边|不接受)|平时(?!都是)|有要求"
)

# Forms that are a rule by themselves.
OUTRIGHT = Lazy(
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
TOOL_CHOICE = Lazy(rf"use (?:{_TOOLS}) (?:here )?(?:not|never|instead of|rather than) (?:{_TOOLS})\b")
ADVERB_FIRST = Lazy(r"(?:always|never|next time(?: you [^,]+)?,?(?: please| just)?) (\w[\w'-]*)")
NO_VERB = Lazy(r"the|a|an|same|been|seen|heard|had|got|mind|on|off|in|at|it|i|we|true|false|null|again")
WHENEVER = Lazy(
    rf"(?:(whenever|(?:every|any|each) ?time)|when|if|before|after) {_YOU}(?:'re"
    r"| are)? (\w+)( (?:a|an|any|\w+s)\b)?"
)

# Forms that need support.
PROHIBITION = Lazy(
    rf"(?:{_NOT}|avoid|{_YOU} (?:shouldn'?t|mustn'?t|must not|should not)|no more) (?!know|think|worry"
    r"|bother|care|see|understand|get|need|want|like|mind|have|forget|remember)"
    r"|no (?!idea|need|problem|worries|thanks|luck|change|error|i\b|it|that|the|this|we\b|you|not|no\b|wait"
    r"|such|\w+ at all|\w+ (?:named|found))\S+"
)
FORBIDS_ONE_THING = Lazy(r"\S+(?: not)?(?: \w+)? (?:the|that|my|anything)\b|\S+(?: (?!use)\w+){1,2}\W*$")
FORBIDS_A_HABIT = Lazy(rf"{_NOT} (?:use (?!an? )|(?:{_WE_DO}) (?:\S+ )?\w+[^s\W]s\b)")
CHOICE = Lazy(
    r"(?:use(?! (?:an?|the) \w+(?: one)?\W*$)|prefer|stick (?:to|with)|only (?:use|touch|change"
    r"|edit|write)) |i (?:hate|can'?t stand) "
    r"|we (?:use|write|log|keep|put|name|store|follow|indent) |(?!\w+ the ).{2,40} only(?: for .*"
    r"| please)?\W*$"
    r"|.{2,30}s over \w+|(?:keep|leave) (?:\w+ )?\w+s (?:out of|under|short|small)"
)
PRACTICE = Lazy(
    rf"(?:we|the team) (?:(?:{_NOT}|doesn'?t) )?(?:{_WE_DO}|vendor)s? (?!it|that|this|out)"
    r"|(?:i (?:like|want) )?one \w+ per |i(?: want| like| need|'d like| would like) (?:every|all|any|each"
    r"|.* always\b)|whenever .* (?:has to|have to|must|should)|for (?:any|every)thing "
    rf"|i {_NOT} (?:ever )?want to see |[^,]{{2,40}} (?:for|on|in) (?:(?:every|any) \w+|anything|everything)"
)
NORM = Lazy(
    r"(?:must|ha(?:ve|s) to|should|needs?|belongs?|stays?|lives?|go(?:es)?|requires?|gets?|always|never"
    r"|only|can only|(?:comes?|starts?|ends?|begins?) (?:from|with)"
    r"|(?:is|are) (?:always|never|only|not allowed|banned|forbidden))\b"
)
TIMELESS = Lazy(
    r"(?!(?:i|it|this|that|there|you|they|he|she|which)\b)(?:\S+ ){1,5}(?:(?:is|are) (?:\w+ly "
    r"|not )?(?:\w{2,}ed|kept|held|written|done|made|run|built|put|set|given|read|sent|private)"
    r"|(?:start|begin|end|come|live|belong|stay|goe)s (?:with|from|in|through|first|before|after)"
    r"|comes? (?:before|first))\b"
)

# What speaks for or against one of those.
UNIVERSAL = Lazy(
    r"\b(?:all|every|each|any|anything|everything|everywhere|anywhere|nothing|always|never|only|by default)\b"
    r"|所有|任何|每个|每次|凡是|都|只"
)
POINTING = Lazy(
    r"\b(?:this|that one|(?:in|of|on) that|those|these|(?<!around )here|there|the first)\b"
    r"(?! (?:repo|project|codebase))|^(?:\S+ ){0,3}it\b|这个|那个|这里|这儿|这两|那里"
)
CRAFT = Lazy(
    r"\b(?:commit|branch|ticket|review|generated|prs?\b|pull request|merg|rebas|push|test|spec|fixture|mock"
    r"|assert|migration|schema|quer(?:y|ies)|sql|log(?:s|ging|ged)?\b|comment(?:s\b)|docstring|docs\b"
    r"|changelog|depend|packages?|librar|import|export|types?\b|function|method|class|variable|constant"
    r"|component|module|helper|script|config|secret|credential|env\b|exception|error|endpoint|api\b|handler"
    r"|controller|service|code|lint|format|style|naming|indent|spelling|ci\b|deploy|prod|staging|resource"
    r"|release|version|command|director|folder|flag|todo|hardcod|refactor|timestamp|string|files\b|db\b"
    r"|database|thread|repo)|提交|分支|测试|注释|日志|依赖|接口|配置|代码|命名|函数|变量|组件|脚本|异常"
    r"|密钥|数据库|迁移|文档|目录|文件|字段|写死|硬编码|仓库|变量名|线上|样式|部署|上线"
)
PRODUCT = Lazy(
    r"\b(?:users?|admins?|customers?|guests?|visitors?|members?|buttons?|modal|page|screen|rows?|cards?|click"
    r"|hover|tap)\b(?![ -](?:facing|data|visible))|用户(?!手机|数据|信息)|按钮|页面(?!里)|弹窗|点击"
)
SYMPTOM = Lazy(
    r"\b(?:still|(?:is|are|keeps?) (?!\w*thing|string)\w+ing|fail(?:s|ed|ing)?|passing|broken|crash\w*"
    r"|hangs?|wrong|missing|slow|red|empty|blank|twice|happens?|fine|locally|now(?=\W*$)|finish"
    r"|out of memory|shows?|wont|won't|since|was|were|[45]\d\d|pass(?:es|ed)?(?=\W*$|,))\b|报错|挂了|失败"
    r"|卡住|闪退|超时|坏了|崩|总是|老是|都会|还是|(?<!过)不了|看到|完了"
)
BUILD_IT = Lazy(
    r"\b(?:implement|add (?:a |the |some )?(?:validation|check)|make (?:it so|sure the|the)|so that the"
    r"|^add an? .* so)\b|加个|实现"
)
TASK = Lazy(
    r"(?:implement|build|create|write|add|make|refactor|fix|investigate|look into|port|migrate|convert|set up"
    r"|design|generate|i need|i want an?|let'?s|we need)\b|帮我|写个|写一|实现|做个|做一|加个|重构"
)
ABOUT_US = Lazy(r"\b(?:we|i|me|you|use|using)\b|我|用")
REASON = Lazy(
    r"\b(?:because|otherwise|since the|or (?:else|the|it|we)|so (?:that|we|i|it|\w+ (?:can|works?))|instead"
    r"|rather than)\b|, (?:so|as|or|since|however|not|never|no|we|i|it|it'?s|they|the|our|easier)\b"
    r"|\b(?:not|never) (?:in|from|on|the|bare)\b|不然|否则|因为|免得|以免|而不是|[，,].{0,8}会"
    r"|[，,]\s*(?:别|不要|不能)"
)

# How the prompt stands to what the assistant just did.
DISSENT = Lazy(
    r"(?:no+|nope|nah|ugh+|argh|ffs|oi|wtf|whoa|woah|hm+|wait|hold on|hang on|wrong|stop|what\?|yikes|eh"
    r"|um+)\b|.*\bbut\b|不对|不是|不行|错了|等等|停|哎|唉"
)
REPROACH = Lazy(
    rf"\b(?:why (?:did|do|are|would|have) {_YOU}|why(?: is|'s| are) (?:there|this|that|it)|where'?s the"
    rf"|where is the|(?<!when )(?<!if )(?<!can )(?<!did )(?<!have ){_YOU}(?:'ve| have| just)? (?:\w+ed|keep"
    r"|forgot|left|put|ran|wrote|made|did|didn'?t|broke|took|set|built|sent)|(?:you'?re|you are|ur) \w+ing"
    r"|you went|(?:is|are) too \w+|is not good|not like that|(?:revert|undo) (?:that|it|this)"
    r"|(?:put|change|move) \w+ back|take (?:that|it) out|wrong (?:place|way|folder))\b"
    r"|^(?:\w{1,4}[,.]? (?<!see )){0,2}(?:that(?:'?s| is)? (?!works|looks|expected|worked|fine|good"
    r"|great|it\b"
    r"|all\b|right|better|not it|odd|weird|strange|broke|did|fixed|helped|makes sense"
    r"|was (?:it|quick|fast))|too \w+\W*$)|^not (?!sure|yet|now|really|bad|work|that one)|^why \S+\?"
    r"|\bthis (?:one )?(?:doesn|isn|has)|^(?:the|your) \w+ has (?:no|an?) "
    r"|^i (?:see|notice|noticed) (?!that (?:it|the \w+ (?:is|are)) )|^your (?!\w+ looks)"
    r"|^there(?: is|'s| are) .* in (?:that|the|your)\b|^(?:those|these) are |^(?:\S+ ){1,4}again[.?!]"
    r"|really\?|\bi(?: have|'?ve)?(?: already)? (?:told you|said this)|[?？!！]{2}|我看你|怎么用了"
    r"|不是让你|你改了|太随便|你怎么|你直接|怎么又|怎么能|谁让你|你又|^又|你这|你把|改回|撤[销回]|不是这样"
    r"|[啊呀]！"
)

# Chinese has no spaces to find a subject by, so its forms stand apart.
ZH_OUTRIGHT = Lazy(
    r"一律|永远(?:不要|别|不能|不许)|(?:千万|绝对|再也)(?:不要|别|不能)|^(?:别|不要)再"
    r"|(?:别|不要)(?:自己|擅自|随便)|^禁止|严禁|不许|不准(?![确\W]|$)|凡是|统一(?:用|走|放|写|使用)"
    r"|每次.{0,20}都(?:要|得|必须|先|等)|记得每次|(?:先|要)(?:问|[跟和]我(?:确认|说))"
    r"|^(?:我们|咱们)(?:这边|这里|项目里?|团队|组里?)(?:都|只|不|从不).{0,2}[用写走]|前(?:都要|必须|一定要)"
)
ZH_SITUATION = Lazy("(?:里|中|时候?)(?:不要|别|不能|必须)")
ZH_NORM = Lazy(
    r"必须|只能|只[用放写许]|都(?:要|得|用|放|走|写|加|存)|一定要|不能(?!用了)|不要(?!了)"
    r"|(?<![特分区类级识个告性])别(?![的人急名])|不得|全部用|只加不|只跑|的时候要|我不喜欢(?!这|那)"
    r"|先打个招呼|不接受|不用(?![了管谢改传动])|要先|只做|^不然|^否则|^我们是|每个.{1,30}[要都建]"
)
