-- A journal as format 1 wrote it. Never regenerate this: later versions must open it as it is.
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
PRAGMA application_id = 1128350795;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE exchanges (  -- what each finished run added to its session; it outlasts the run's own rows
    run INTEGER PRIMARY KEY,
    session TEXT NOT NULL,
    agent TEXT NOT NULL,
    entries TEXT NOT NULL,  -- JSON
    ended_at REAL NOT NULL
);
INSERT INTO "exchanges" VALUES(1,'s','a','[{"role": "user", "text": "Pay"}, {"role": "assistant", "text": "", "calls": [{"name": "pay", "arguments": "{\"what\": \"rent\"}", "result": "paid rent", "failed": false}]}, {"role": "assistant", "text": "Heard Pay", "calls": []}]',1.79831165858134484287e+09);
CREATE TABLE records (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    kind TEXT NOT NULL,  -- `changes`, or that of one whole record: start, thread, message, call or event
    number INTEGER NOT NULL,
    data TEXT NOT NULL,  -- JSON: the record's fields or, for `changes`, a list of [kind, number, new fields]
    PRIMARY KEY (run, kind, number)
);
INSERT INTO "records" VALUES(1,'start',0,'{"number": 0, "prompt": "Pay", "agent": null, "session": "s", "timeout": null, "target": null, "everywhere": false, "pins": [], "locked": false, "model": null, "scripted": "/project/script.yaml", "project": null, "output_schema": null, "history": null}');
INSERT INTO "records" VALUES(1,'changes',1,'[["thread",0,{"number":0,"path":["a"],"depth":0,"caller":null,"speaking":true,"handoff":null,"asking":[["a","openai/gpt-4o"]],"interrupted":false,"retries":0,"structured":false,"redone_from":null}],["message",0,{"number":0,"thread":0,"role":"user","text":"Pay"}],["event",1,{"type":"run_started","seq":1,"ts":1798311658.5618672,"run_id":"c122a78286b14e058cd98b32f74eeceb","target":"mock","agent_name":"a","prompt":"Pay","session_id":"s"}],["event",2,{"type":"agent_started","seq":2,"ts":1798311658.5619538,"run_id":"c122a78286b14e058cd98b32f74eeceb","agent_name":"a"}]]');
INSERT INTO "records" VALUES(1,'changes',2,'[["thread",0,{"asking":[]}],["event",3,{"type":"llm_call","seq":3,"ts":1798311658.5740597,"run_id":"c122a78286b14e058cd98b32f74eeceb","agent_name":"a","model":"openai/gpt-4o","prompt_tokens":4,"completion_tokens":1,"total_tokens":5,"cost_usd":0.00002,"duration_ms":8.115}],["message",1,{"number":1,"thread":0,"role":"assistant","text":""}],["call",0,{"number":0,"thread":0,"reply":1,"agent":"a","tool":"pay","name":"pay","arguments":"{\"what\": \"rent\"}","state":"started","result":"","failed":false,"started_at":1798311658.5742924,"child":null,"lost_to":null,"request":null,"decision":null,"decided_at":null,"replayable":false,"replay_of":null}]]');
INSERT INTO "records" VALUES(1,'changes',3,'[["call",0,{"state":"done","result":"paid rent","failed":false}],["event",4,{"type":"tool_call","seq":4,"ts":1798311658.5769951,"run_id":"c122a78286b14e058cd98b32f74eeceb","agent_name":"a","tool_name":"pay","arguments":{"what":"rent"},"result_summary":"paid rent","duration_ms":0.74,"error":null}],["thread",0,{"asking":[["a","openai/gpt-4o"]]}]]');
INSERT INTO "records" VALUES(1,'changes',4,'[["thread",0,{"asking":[],"speaking":false,"interrupted":false}],["event",5,{"type":"llm_call","seq":5,"ts":1798311658.581067,"run_id":"c122a78286b14e058cd98b32f74eeceb","agent_name":"a","model":"openai/gpt-4o","prompt_tokens":6,"completion_tokens":2,"total_tokens":8,"cost_usd":0.000035,"duration_ms":2.742}],["message",2,{"number":2,"thread":0,"role":"assistant","text":"Heard Pay"}],["event",6,{"type":"agent_finished","seq":6,"ts":1798311658.5811813,"run_id":"c122a78286b14e058cd98b32f74eeceb","agent_name":"a","output_summary":"Heard Pay"}],["event",7,{"type":"run_finished","seq":7,"ts":1798311658.5812843,"run_id":"c122a78286b14e058cd98b32f74eeceb","final_text":"Heard Pay","total_prompt_tokens":10,"total_completion_tokens":3,"total_tokens":13,"total_cost_usd":0.000055,"duration_ms":19.297,"usage_complete":true}]]');
INSERT INTO "records" VALUES(2,'start',0,'{"number": 0, "prompt": "Wire", "agent": null, "session": "s", "timeout": null, "target": null, "everywhere": false, "pins": [], "locked": false, "model": null, "scripted": "/project/script.yaml", "project": null, "output_schema": null, "history": null}');
INSERT INTO "records" VALUES(2,'changes',1,'[["thread",0,{"number":0,"path":["a"],"depth":0,"caller":null,"speaking":true,"handoff":null,"asking":[["a","openai/gpt-4o"]],"interrupted":false,"retries":0,"structured":false,"redone_from":null}],["message",0,{"number":0,"thread":0,"role":"user","text":"Wire"}],["event",1,{"type":"run_started","seq":1,"ts":1798311658.5843618,"run_id":"f0060c77d5ae432daf0f09e72bf75900","target":"mock","agent_name":"a","prompt":"Wire","session_id":"s"}],["event",2,{"type":"agent_started","seq":2,"ts":1798311658.5844154,"run_id":"f0060c77d5ae432daf0f09e72bf75900","agent_name":"a"}]]');
INSERT INTO "records" VALUES(2,'changes',2,'[["thread",0,{"asking":[]}],["event",3,{"type":"llm_call","seq":3,"ts":1798311658.5886517,"run_id":"f0060c77d5ae432daf0f09e72bf75900","agent_name":"a","model":"openai/gpt-4o","prompt_tokens":9,"completion_tokens":1,"total_tokens":10,"cost_usd":0.0000325,"duration_ms":2.555}],["message",1,{"number":1,"thread":0,"role":"assistant","text":""}],["call",0,{"number":0,"thread":0,"reply":1,"agent":"a","tool":"wire","name":"wire","arguments":"{\"what\": \"tax\"}","state":"waiting","result":"","failed":false,"started_at":null,"child":null,"lost_to":null,"request":"approval","decision":null,"decided_at":null,"replayable":false,"replay_of":null}]]');
CREATE TABLE runs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    status TEXT NOT NULL DEFAULT 'running',
    session TEXT,
    agent TEXT,
    prompt TEXT NOT NULL,  -- only its beginning
    seconds REAL NOT NULL DEFAULT 0,
    created_at REAL NOT NULL,
    updated_at REAL NOT NULL,
    cancel INTEGER NOT NULL DEFAULT 0  -- set to ask the run's coordinator to cancel it
);
INSERT INTO "runs" VALUES(1,'c122a78286b14e058cd98b32f74eeceb','finished','s','a','Pay',0.0192965630000117,1.79831165815511679652e+09,1.79831165858134484287e+09,0);
INSERT INTO "runs" VALUES(2,'f0060c77d5ae432daf0f09e72bf75900','waiting','s','a','Wire',4.70347500001366825017e-03,1.79831165858323192589e+09,1.79831165858926653863e+09,0);
CREATE INDEX unfinished ON runs (session, number) WHERE status IN ('running', 'waiting');
CREATE INDEX to_cancel ON runs (number) WHERE cancel AND status IN ('running', 'waiting');
CREATE INDEX sessions ON exchanges (session, run);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',2);
COMMIT;
