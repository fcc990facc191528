"""The same few facts, questions and small talk in thirteen languages."""

from typing import NamedTuple

from ovmem.model import Message, Speaker, View
from ovmem.recall.past import Held, Past
from ovmem.recall.ranking import rank


class Sample(NamedTuple):
    facts: list[str]
    questions: list[str]  # The first facts answer these, in order.
    unrelated: list[str]
    last_time: str  # Asks only whether something happened before.


def _sample(text: str) -> Sample:
    facts, questions, unrelated, last_time = (part.split("|") for part in text.strip().split("\n\n"))
    facts, questions, unrelated = ([each.strip() for each in part] for part in (facts, questions, unrelated))
    return Sample(facts, questions, unrelated, last_time[0].strip())


_TEXTS = {
    "de": """
Die Datenbank für das Staging läuft auf dem Port 6543. | Rechnungen werden immer auf ganze Cent gerundet. |
Die Sicherung wird jede Nacht um drei Uhr erstellt. |
Wir veröffentlichen nur am Dienstag, und das ist auch gut so. |
Das Passwort für den Drucker liegt bei der Verwaltung. | Mit der alten Schnittstelle geht es nicht weiter.

Auf welchem Port läuft die Datenbank? | Wie runden wir eine Rechnung? | Wann werden die Sicherungen erstellt?

Danke, das sieht gut aus, mach bitte weiter. | Schreib mir ein Gedicht über den Herbst und das Meer. |
Was ist die Hauptstadt von Australien? | ja, mach das | Guten Morgen, wie geht es dir?

Hatten wir das nicht schon mal?""",
    "fr": """
La base de données de préproduction écoute sur le port 6543. |
Les factures sont toujours arrondies au centime. |
La sauvegarde est lancée chaque nuit à trois heures. |
Nous ne livrons que le mardi, et c'est très bien comme ça. |
Le mot de passe de l'imprimante est chez la comptable. | Il ne faut pas utiliser l'ancienne interface.

Sur quel port écoute la base de données ? |
Comment arrondir une facture ? | Quand lance-t-on les sauvegardes ?

Merci, c'est très bien, continue s'il te plaît. | Écris-moi un poème sur l'automne et la mer. |
Quelle est la capitale de l'Australie ? | oui, vas-y | Bonjour, comment ça va ?

C'est comme la dernière fois ?""",
    "es": """
La base de datos de pruebas escucha en el puerto 6543. | Las facturas se redondean siempre al céntimo. |
La copia de seguridad se hace cada noche a las tres. | Solo publicamos los martes, y está bien así. |
La contraseña de la impresora la tiene el contable. | No hay que usar la interfaz antigua para nada.

¿En qué puerto escucha la base de datos? |
¿Cómo redondeamos una factura? | ¿Cuándo se hacen las copias de seguridad?

Gracias, se ve bien, sigue por favor. | Escríbeme un poema sobre el otoño y el mar. |
¿Cuál es la capital de Australia? | sí, hazlo | Buenos días, ¿cómo estás?

¿No pasó esto la última vez?""",
    "pt": """
O banco de dados de homologação escuta na porta 6543. | As faturas são sempre arredondadas para o centavo. |
A cópia de segurança é feita toda noite às três. | Só publicamos na terça-feira, e está bom assim. |
A senha da impressora fica com o contador. | Não se deve usar a interface antiga para nada.

Em que porta o banco de dados escuta? |
Como arredondamos uma fatura? | Quando são feitas as cópias de segurança?

Obrigado, está muito bom, pode continuar. | Escreva um poema sobre o outono e o mar. |
Qual é a capital da Austrália? | sim, faça isso | Bom dia, como você está?

Isso não aconteceu da última vez?""",
    "it": """
Il database di collaudo ascolta sulla porta 6543. | Le fatture sono sempre arrotondate al centesimo. |
Il salvataggio parte ogni notte alle tre. | Pubblichiamo solo il martedì, e va bene così. |
La password della stampante è dal contabile. | Non si deve usare la vecchia interfaccia per niente.

Su quale porta ascolta il database? | Come arrotondiamo una fattura? | Quando partono i salvataggi di notte?

Grazie, va bene così, continua per favore. | Scrivimi una poesia sull'autunno e sul mare. |
Qual è la capitale dell'Australia? | sì, fallo | Buongiorno, come stai?

Non è successo anche l'ultima volta?""",
    "ru": """
Тестовая база данных слушает порт 6543. | Счета всегда округляются до копейки. |
Резервная копия создаётся каждую ночь в три часа. | Мы выпускаем релизы только по вторникам, и это хорошо. |
Пароль от принтера лежит у бухгалтера. | Старый интерфейс не нужно использовать ни для чего.

На каком порту тестовая база? | Как мы округляем счёт? | Когда создаются резервные копии?

Спасибо, выглядит хорошо, продолжай. | Напиши мне стихотворение про осень и море. |
Какая столица у Австралии? | да, давай | Доброе утро, как дела?

Разве в прошлый раз было не так?""",
    "tr": """
Test veritabanı 6543 portunu dinliyor. | Faturalar her zaman kuruşa yuvarlanır. |
Yedekleme her gece saat üçte çalışır. | Sadece salı günleri yayın yapıyoruz ve bu çok iyi. |
Yazıcının şifresi muhasebecide duruyor. | Eski arayüz hiçbir şey için kullanılmamalı.

Veritabanı hangi portta? | Bir faturayı nasıl yuvarlıyoruz? | Yedeklemeler ne zaman çalışıyor?

Teşekkürler, çok iyi görünüyor, lütfen devam et. | Bana sonbahar ve deniz hakkında bir şiir yaz. |
Avustralya'nın başkenti neresi? | evet, yap | Günaydın, nasılsın?

Bu geçen sefer de olmadı mı?""",
    "pl": """
Testowa baza danych nasłuchuje na porcie 6543. | Faktury są zawsze zaokrąglane do grosza. |
Kopia zapasowa jest tworzona co noc o trzeciej. | Wydajemy tylko we wtorki i tak jest dobrze. |
Hasło do drukarki jest u księgowej. | Nie należy do niczego używać starego interfejsu.

Na jakim porcie jest baza danych? | Jak zaokrąglamy fakturę? | Kiedy są tworzone kopie zapasowe?

Dzięki, wygląda dobrze, kontynuuj. | Napisz mi wiersz o jesieni i o morzu. |
Jaka jest stolica Australii? | tak, zrób to | Dzień dobry, jak się masz?

Czy ostatnim razem nie było tak samo?""",
    "vi": """
Cơ sở dữ liệu thử nghiệm chạy ở cổng 6543. | Hóa đơn luôn được làm tròn đến đồng. |
Bản sao lưu được tạo mỗi đêm lúc ba giờ. | Chúng ta chỉ phát hành vào thứ ba và như vậy là tốt. |
Mật khẩu máy in do kế toán giữ. | Không được dùng giao diện cũ nữa.

Cơ sở dữ liệu chạy ở cổng nào? | Hóa đơn làm tròn thế nào? | Bản sao lưu được tạo khi nào?

Cảm ơn, tốt lắm, tiếp tục đi. | Viết một bài thơ về biển. |
Thủ đô của Úc là gì? | ừ, làm đi | Chào buổi sáng, bạn khỏe không?

Lần trước cũng bị vậy phải không?""",
    "ja": """
ステージングのデータベースはポート6543で動いています。 | 請求書の金額は必ず一円単位で切り捨てます。 |
バックアップは毎晩三時に実行されます。 | リリースは火曜日だけにしてください。 |
プリンターのパスワードは経理の人が持っています。 | 古いインターフェースは使わないことになっています。

データベースのポートは何番ですか？ | 請求書の端数はどうしていますか？ | バックアップはいつ実行されますか？

ありがとうございます、いい感じです。続けてください。 | 秋と海についての詩を書いてください。 |
オーストラリアの首都はどこですか？ | はい、お願いします | おはようございます、今日は元気ですか？

前回もこうなりませんでしたか？""",
    "ko": """
스테이징 데이터베이스는 6543 포트를 사용합니다. | 청구서 금액은 항상 원 단위로 반올림합니다. |
백업은 매일 밤 세 시에 실행됩니다. | 배포는 화요일에만 진행해 주세요. |
프린터 비밀번호는 회계 담당자가 가지고 있습니다. | 오래된 인터페이스는 쓰지 않는 것이 좋습니다.

데이터베이스 포트가 뭐예요? | 청구서는 어떻게 반올림하나요? | 백업이 언제 실행되나요?

감사합니다, 좋습니다. 계속해 주세요. | 가을과 바다에 대한 시를 써 주세요. |
호주의 수도는 어디입니까? | 네, 그렇게 해 주세요 | 안녕하세요, 잘 지내고 있습니까?

지난번에도 이러지 않았나요?""",
    "th": """
ฐานข้อมูลทดสอบใช้พอร์ต 6543 | ใบแจ้งหนี้ต้องปัดเศษเป็นสตางค์เสมอ |
ระบบสำรองไฟล์ทำงานทุกคืนตอนตีสาม | เราปล่อยเวอร์ชันใหม่เฉพาะวันอังคารเท่านั้น |
รหัสผ่านของเครื่องพิมพ์อยู่ที่ฝ่ายบัญชี | ไม่ควรใช้อินเทอร์เฟซเก่าอีกต่อไป

ฐานข้อมูลอยู่ที่พอร์ตอะไร | เราปัดเศษใบแจ้งหนี้อย่างไร | สำรองไฟล์ตอนกี่โมง

ขอบคุณครับ ดูดีแล้ว ทำต่อได้เลย | ช่วยแต่งกลอนเกี่ยวกับทะเลให้หน่อย |
เมืองหลวงของออสเตรเลียคืออะไร | ได้เลยครับ | สวัสดีตอนเช้า สบายดีไหม

ครั้งที่แล้วก็เป็นแบบนี้ใช่ไหม""",
    "hi": """
परीक्षण डेटाबेस पोर्ट 6543 पर चलता है। | बिल की राशि हमेशा पूरे रुपये में लिखी जाती है। |
बैकअप हर रात तीन बजे बनता है। | हम केवल मंगलवार को रिलीज़ करते हैं और यह ठीक है। |
प्रिंटर का पासवर्ड लेखाकार के पास है। | पुराने इंटरफ़ेस का उपयोग नहीं करना है।

डेटाबेस किस पोर्ट पर है? | बिल की राशि कैसे लिखते हैं? | रात में बैकअप कब बनते हैं?

धन्यवाद, यह अच्छा है, आगे बढ़ो। | समुद्र के बारे में एक कविता सुनाओ। |
ऑस्ट्रेलिया की राजधानी क्या है? | हाँ, कर दो | नमस्ते, आप कैसे हैं?

क्या पिछली बार भी यही हुआ था?""",
}
SAMPLES = {code: _sample(text) for code, text in _TEXTS.items()}


def with_facts(store, facts):
    for fact in facts:
        store.add(fact)
    return store


def with_talk(store, sample):
    """Each fact is said in a session of its own. The thanks that open ``unrelated`` have been said too."""
    for number, text in enumerate([*sample.facts, sample.unrelated[0]]):
        said = [(Speaker.USER, text), (Speaker.ASSISTANT, "OK.")]
        messages = [Message("", speaker, words, turn=f"{number:012}") for speaker, words in said]
        store.history.add(None, f"cc-{number}", messages)


def from_memories(store, prompt):
    """The texts that the prompt would be given, whole or as a line."""
    return [item.entry.text for item in rank(store, prompt, View(), limit=6) if item.level != "none"]


def from_history(store, prompt):
    index = store.history.index
    store.history.refresh(View())
    found, _ = index.ask(View(), lambda reader: Past(index, reader, ()).volunteered(prompt, Held()))
    return "\n".join(item.entry.text for item in found)
