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
INSERT INTO "exchanges" VALUES(1,'s','a','[{"role": "user", "text": "Pay"}, {"role": "assistant", "text": "", "calls": [{"name": "pay", "arguments": "{\"what\": \"rent\"}", "result": "paid rent", "failed": false}]}, {"role": "assistant", "text": "Heard Pay", "calls": []}]',1.79827024279245257379e+09);
CREATE TABLE records (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    kind TEXT NOT NULL,  -- start, thread, message, call or event
    number INTEGER NOT NULL,
    data TEXT NOT NULL,  -- JSON
    PRIMARY KEY (run, kind, number)
);
INSERT INTO "records" VALUES(1,'start',0,'{"number": 0, "prompt": "Pay", "agent": null, "session": "s", "timeout": null, "target": null, "model": null, "scripted": "/project/script.yaml", "project": null, "history": null}');
INSERT INTO "records" VALUES(1,'thread',0,'{"number": 0, "path": ["a"], "depth": 0, "caller": null, "speaking": false, "handoff": null, "asking": [], "interrupted": false, "redone_from": null}');
INSERT INTO "records" VALUES(1,'message',0,'{"number": 0, "thread": 0, "role": "user", "text": "Pay"}');
INSERT INTO "records" VALUES(1,'event',1,'{"type": "run_started", "seq": 1, "ts": 1798270242.6922631, "run_id": "8d2567c927684c69aa6a1ff7e4f78219", "target": "autogen", "agent_name": "a", "prompt": "Pay", "session_id": "s"}');
INSERT INTO "records" VALUES(1,'event',2,'{"type": "agent_started", "seq": 2, "ts": 1798270242.692529, "run_id": "8d2567c927684c69aa6a1ff7e4f78219", "agent_name": "a"}');
INSERT INTO "records" VALUES(1,'event',3,'{"type": "llm_call", "seq": 3, "ts": 1798270242.769455, "run_id": "8d2567c927684c69aa6a1ff7e4f78219", "agent_name": "a", "model": "openai/gpt-4o", "prompt_tokens": 4, "completion_tokens": 1, "total_tokens": 5, "cost_usd": 2e-05, "duration_ms": 63.772}');
INSERT INTO "records" VALUES(1,'message',1,'{"number": 1, "thread": 0, "role": "assistant", "text": ""}');
INSERT INTO "records" VALUES(1,'call',0,'{"number": 0, "thread": 0, "reply": 1, "agent": "a", "tool": "pay", "name": "pay", "arguments": "{\"what\": \"rent\"}", "state": "done", "result": "paid rent", "failed": false, "started_at": 1798270242.7704897, "child": null, "lost_to": null, "request": null, "decision": null, "decided_at": null, "replayable": false, "replay_of": null}');
INSERT INTO "records" VALUES(1,'event',4,'{"type": "tool_call", "seq": 4, "ts": 1798270242.7772863, "run_id": "8d2567c927684c69aa6a1ff7e4f78219", "agent_name": "a", "tool_name": "pay", "arguments": {"what": "rent"}, "result_summary": "paid rent", "duration_ms": 1.51, "error": null}');
INSERT INTO "records" VALUES(1,'event',5,'{"type": "llm_call", "seq": 5, "ts": 1798270242.789894, "run_id": "8d2567c927684c69aa6a1ff7e4f78219", "agent_name": "a", "model": "openai/gpt-4o", "prompt_tokens": 6, "completion_tokens": 2, "total_tokens": 8, "cost_usd": 3.5e-05, "duration_ms": 7.769}');
INSERT INTO "records" VALUES(1,'message',2,'{"number": 2, "thread": 0, "role": "assistant", "text": "Heard Pay"}');
INSERT INTO "records" VALUES(1,'event',6,'{"type": "agent_finished", "seq": 6, "ts": 1798270242.7918203, "run_id": "8d2567c927684c69aa6a1ff7e4f78219", "agent_name": "a", "output_summary": "Heard Pay"}');
INSERT INTO "records" VALUES(1,'event',7,'{"type": "run_finished", "seq": 7, "ts": 1798270242.7923267, "run_id": "8d2567c927684c69aa6a1ff7e4f78219", "final_text": "Heard Pay", "total_prompt_tokens": 10, "total_completion_tokens": 3, "total_tokens": 13, "total_cost_usd": 5.5e-05, "duration_ms": 99.706, "usage_complete": true}');
INSERT INTO "records" VALUES(2,'start',0,'{"number": 0, "prompt": "Wire", "agent": null, "session": "s", "timeout": null, "target": null, "model": null, "scripted": "/project/script.yaml", "project": null, "history": null}');
INSERT INTO "records" VALUES(2,'thread',0,'{"number": 0, "path": ["a"], "depth": 0, "caller": null, "speaking": true, "handoff": null, "asking": [], "interrupted": false, "redone_from": null}');
INSERT INTO "records" VALUES(2,'message',0,'{"number": 0, "thread": 0, "role": "user", "text": "Wire"}');
INSERT INTO "records" VALUES(2,'event',1,'{"type": "run_started", "seq": 1, "ts": 1798270246.3163528, "run_id": "d5fd3be35f6849f68a2aaf39e60f7340", "target": "autogen", "agent_name": "a", "prompt": "Wire", "session_id": "s"}');
INSERT INTO "records" VALUES(2,'event',2,'{"type": "agent_started", "seq": 2, "ts": 1798270246.3166065, "run_id": "d5fd3be35f6849f68a2aaf39e60f7340", "agent_name": "a"}');
INSERT INTO "records" VALUES(2,'event',3,'{"type": "llm_call", "seq": 3, "ts": 1798270246.3867288, "run_id": "d5fd3be35f6849f68a2aaf39e60f7340", "agent_name": "a", "model": "openai/gpt-4o", "prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10, "cost_usd": 3.25e-05, "duration_ms": 59.554}');
INSERT INTO "records" VALUES(2,'message',1,'{"number": 1, "thread": 0, "role": "assistant", "text": ""}');
INSERT INTO "records" VALUES(2,'call',0,'{"number": 0, "thread": 0, "reply": 1, "agent": "a", "tool": "wire", "name": "wire", "arguments": "{\"what\": \"tax\"}", "state": "waiting", "result": "", "failed": false, "started_at": null, "child": null, "lost_to": null, "request": "approval", "decision": null, "decided_at": null, "replayable": false, "replay_of": null}');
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
INSERT INTO "runs" VALUES(1,'8d2567c927684c69aa6a1ff7e4f78219','finished','s','a','Pay',9.97064550001596217043e-02,1.79827024019472050671e+09,1.79827024279386425012e+09,0);
INSERT INTO "runs" VALUES(2,'d5fd3be35f6849f68a2aaf39e60f7340','waiting','s','a','Wire',7.31947690001106821e-02,1.7982702440160884857e+09,1.79827024639171957967e+09,0);
CREATE INDEX unfinished ON runs (session, number) WHERE status IN ('running', 'waiting');
CREATE INDEX to_cancel ON runs (number) WHERE cancel AND status IN ('running', 'waiting');
CREATE INDEX sessions ON exchanges (session, run);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',2);
COMMIT;
