BEGIN TRANSACTION;
CREATE TABLE copies (
        login TEXT NOT NULL, target TEXT NOT NULL, file TEXT NOT NULL, peer TEXT, memory TEXT NOT NULL,
        digest TEXT NOT NULL, PRIMARY KEY (target, login));
INSERT INTO "copies" VALUES('aa0e3c9376d7db20','peers/example.com-acme-shop/memories/notes/2027-01-02_2bc12ff3.md','{HOME}/.openviking/memory/projects/example.com-acme-shop/MEMORY.md','example.com-acme-shop','2bc12ff3','40bb78bd1a70aca4');
INSERT INTO "copies" VALUES('aa0e3c9376d7db20','memories/notes/2027-01-02_835412c8.md','{HOME}/.openviking/memory/MEMORY.md',NULL,'835412c8','8c53886875e757cd');
CREATE TABLE logins (
        id TEXT PRIMARY KEY, url TEXT NOT NULL, owner TEXT,
        confirmed INTEGER NOT NULL DEFAULT 0, not_before REAL NOT NULL DEFAULT 0);
INSERT INTO "logins" VALUES('aa0e3c9376d7db20','{URL}',NULL,0,0.0);
CREATE TABLE queue (
        id INTEGER PRIMARY KEY AUTOINCREMENT, login TEXT NOT NULL, stream TEXT NOT NULL,
        kind TEXT NOT NULL, target TEXT NOT NULL, tokens INTEGER NOT NULL,
        state TEXT NOT NULL DEFAULT 'waiting', strikes INTEGER NOT NULL DEFAULT 0,
        doubt_until REAL, task TEXT, reason TEXT, body TEXT NOT NULL);
INSERT INTO "queue" VALUES(1,'aa0e3c9376d7db20','files','write','peers/example.com-acme-shop/memories/notes/2027-01-02_2bc12ff3.md',14,'waiting',0,NULL,NULL,NULL,'{"content": "# Staging port\n\nThe staging database listens on port 6543."}');
INSERT INTO "queue" VALUES(2,'aa0e3c9376d7db20','files','write','memories/notes/2027-01-02_835412c8.md',14,'waiting',0,NULL,NULL,NULL,'{"content": "# Answer in British English.\n\nAnswer in British English."}');
INSERT INTO "queue" VALUES(3,'aa0e3c9376d7db20','cc-11111111-aaaa-4aaa-8aaa-111111111111','message','37ded02a-d4e8-48df-8d6b-fb5d285e1ca8',5,'waiting',0,NULL,NULL,NULL,'{"role": "user", "content": "We decided on Nomad.", "peer_id": "example.com-acme-shop", "created_at": "2027-01-02T07:43:01.626Z"}');
INSERT INTO "queue" VALUES(4,'aa0e3c9376d7db20','cc-11111111-aaaa-4aaa-8aaa-111111111111','message','4bc4588e-dd7b-4419-a434-65e505174c54',7,'waiting',0,NULL,NULL,NULL,'{"role": "user", "content": "Invoices round half to even.", "peer_id": "example.com-acme-shop", "created_at": "2027-01-02T07:43:01.627Z"}');
INSERT INTO "queue" VALUES(5,'aa0e3c9376d7db20','cc-11111111-aaaa-4aaa-8aaa-111111111111','commit','',0,'waiting',0,NULL,NULL,NULL,'{}');
INSERT INTO "queue" VALUES(6,'aa0e3c9376d7db20','cc-22222222-bbbb-4bbb-8bbb-222222222222','message','c098705b-b233-412a-913c-da7b7f11c1c3',7,'waiting',0,NULL,NULL,NULL,'{"role": "user", "content": "Draft my resignation letter.", "created_at": "2027-01-02T07:43:01.648Z"}');
INSERT INTO "queue" VALUES(7,'aa0e3c9376d7db20','cc-22222222-bbbb-4bbb-8bbb-222222222222','commit','',0,'waiting',0,NULL,NULL,NULL,'{}');
INSERT INTO "queue" VALUES(8,'aa0e3c9376d7db20','cc-33333333-cccc-4ccc-8ccc-333333333333','message','502f22cd-d21f-48dc-8e89-a4b907bb555c',7,'waiting',0,NULL,NULL,NULL,'{"role": "user", "content": "Refunds go through the ledger.", "peer_id": "example.com-acme-shop", "created_at": "2027-01-02T07:43:01.986Z"}');
CREATE TABLE seen (id TEXT PRIMARY KEY, session TEXT NOT NULL, fate TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "seen" VALUES('37ded02a-d4e8-48df-8d6b-fb5d285e1ca8','cc-11111111-aaaa-4aaa-8aaa-111111111111','queued');
INSERT INTO "seen" VALUES('4bc4588e-dd7b-4419-a434-65e505174c54','cc-11111111-aaaa-4aaa-8aaa-111111111111','queued');
INSERT INTO "seen" VALUES('502f22cd-d21f-48dc-8e89-a4b907bb555c','cc-33333333-cccc-4ccc-8ccc-333333333333','queued');
INSERT INTO "seen" VALUES('5ca20506-2252-4c0b-901b-9de988a62b64','cc-22222222-bbbb-4bbb-8bbb-222222222222','queued');
INSERT INTO "seen" VALUES('60cfa413-ef2c-4555-8270-4ef9a90a4b65','cc-11111111-aaaa-4aaa-8aaa-111111111111','queued');
INSERT INTO "seen" VALUES('c098705b-b233-412a-913c-da7b7f11c1c3','cc-22222222-bbbb-4bbb-8bbb-222222222222','queued');
INSERT INTO "seen" VALUES('da5d2529-7d29-47b7-8585-111a08e6acba','cc-33333333-cccc-4ccc-8ccc-333333333333','queued');
INSERT INTO "seen" VALUES('e86ce446-ce5f-4cbf-9b9e-bf6650acdc9e','cc-11111111-aaaa-4aaa-8aaa-111111111111','queued');
CREATE TABLE sessions (
        name TEXT PRIMARY KEY, cwd TEXT NOT NULL, transcript TEXT NOT NULL, route TEXT, owner TEXT,
        open INTEGER NOT NULL, byte_offset INTEGER NOT NULL, anchor INTEGER NOT NULL,
        messages INTEGER NOT NULL, commits INTEGER NOT NULL,
        digest TEXT NOT NULL, diary_due INTEGER NOT NULL, updated REAL NOT NULL);
INSERT INTO "sessions" VALUES('cc-11111111-aaaa-4aaa-8aaa-111111111111','{HOME}/code/shop','{HOME}/.claude/projects/project/11111111-aaaa-4aaa-8aaa-111111111111.jsonl','aa0e3c9376d7db20','gateway-56338f52890dfe64',0,2130,1245794138,2,1,'{"started": "2027-01-02T07:43:01.626000+00:00", "asked": ["We decided on Nomad.", "Invoices round half to even."], "ended": "Noted in the tax module.", "files": [], "hushed": false, "pending": ["User: We decided on Nomad.", "Assistant: Nomad it is.", "User: Invoices round half to even.", "Assistant: Noted in the tax module."], "summary": [], "summary_by": "", "summary_tries": 0, "made": []}',0,1.79887578195137858385e+09);
INSERT INTO "sessions" VALUES('cc-22222222-bbbb-4bbb-8bbb-222222222222','{HOME}','{HOME}/.claude/projects/project/22222222-bbbb-4bbb-8bbb-222222222222.jsonl','aa0e3c9376d7db20','gateway-56338f52890dfe64',0,1034,331424834,1,1,'{"started": "2027-01-02T07:43:01.648000+00:00", "asked": ["Draft my resignation letter."], "ended": "Here is a draft.", "files": [], "hushed": false, "pending": ["User: Draft my resignation letter.", "Assistant: Here is a draft."], "summary": [], "summary_by": "", "summary_tries": 0, "made": []}',0,1.79887578196375465394e+09);
INSERT INTO "sessions" VALUES('cc-33333333-cccc-4ccc-8ccc-333333333333','{HOME}/code/shop','{HOME}/.claude/projects/project/33333333-cccc-4ccc-8ccc-333333333333.jsonl','aa0e3c9376d7db20','gateway-56338f52890dfe64',1,1062,1490361608,1,0,'{"started": "2027-01-02T07:43:01.986000+00:00", "asked": ["Refunds go through the ledger."], "ended": "The ledger has them.", "files": [], "hushed": false, "pending": ["User: Refunds go through the ledger.", "Assistant: The ledger has them."], "summary": [], "summary_by": "", "summary_tries": 0, "made": []}',1,1.79887578198765921587e+09);
CREATE INDEX queue_by_state ON queue (state, stream, id);
CREATE INDEX copies_by_memory ON copies (memory)
    ;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('queue',8);
COMMIT;
PRAGMA user_version = 1;
