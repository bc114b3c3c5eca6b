CREATE SCHEMA idempotency_check;
CREATE TYPE idempotency_check.reply AS (
	key bytea,
	"position" integer,
	token bigint,
	record text,
	request bigint,
	fitness text
);
CREATE FUNCTION idempotency_check.append(_key bytea, _token bigint, _fitness text, _last_position integer, _last_token bigint, _record text, _in_doubt boolean) RETURNS SETOF idempotency_check.reply
    LANGUAGE plpgsql
    AS $$
declare
    last record;
begin
    if idempotency_check.fitness() = _fitness then
        select position, token into last
        from idempotency_check.records where key = _key order by position desc limit 1;
        if (coalesce(last.position, 0), coalesce(last.token, 0)) = (_last_position, _last_token) then
            insert into idempotency_check.records values (_key, _last_position + 1, _token, _record)
            on conflict do nothing;
            if found then
                if _in_doubt then
                    insert into idempotency_check.doubts values (_key) on conflict do nothing;
                else
                    delete from idempotency_check.doubts where key = _key;
                end if;
                return next (_key, null::integer, null::bigint, null::text, _token, 'stored'::text);
                return;
            end if;
        end if;
    end if;
    return query select * from idempotency_check.read(_key, _token);
end $$;
CREATE FUNCTION idempotency_check.fitness() RETURNS text
    LANGUAGE plpgsql STABLE
    AS $$
declare
    pin json := (select record from idempotency_check.records where key = '' and position = 0);
begin
    if pin is null then
        return 'emptied';
    elsif pg_is_in_recovery() then
        return 'standby';
    elsif (select relpersistence <> 'p' from pg_class where oid = 'idempotency_check.records'::regclass) then
        return 'unlogged';
    elsif pin ->> 'history' = 'trusted' then
        return 'fit';
    elsif pin ->> 'history' is distinct from idempotency_check.history() then
        return 'other-history';
    elsif current_setting('fsync') <> 'on' then
        return 'no-fsync';
    end if;
    return 'fit';
end $$;
CREATE FUNCTION idempotency_check.history() RETURNS text
    LANGUAGE plpgsql STABLE
    AS $$
begin
    return concat_ws(
        '/',
        (pg_control_system()).system_identifier,
        left(pg_walfile_name(pg_current_wal_lsn()), 8),
        (select oid from pg_database where datname = current_database()),
        'idempotency_check.records'::regclass::oid
    );
end $$;
CREATE FUNCTION idempotency_check.read(_key bytea, _request bigint) RETURNS SETOF idempotency_check.reply
    LANGUAGE plpgsql STABLE
    AS $$
begin
    return query
    select key, position, token, record, null::bigint, null::text
    from idempotency_check.records where key = _key order by position;
    return next (_key, null::integer, null::bigint, null::text, _request, idempotency_check.fitness());
end $$;
CREATE FUNCTION idempotency_check.sync() RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    _key bytea := '\xff'::bytea || int4send(pg_backend_pid());
begin
    insert into idempotency_check.doubts values (_key);
    delete from idempotency_check.doubts where key = _key;
    return true;
end $$;
CREATE TABLE idempotency_check.doubts (
    key bytea NOT NULL
);
CREATE TABLE idempotency_check.records (
    key bytea NOT NULL,
    "position" integer NOT NULL,
    token bigint DEFAULT 0 NOT NULL,
    record text NOT NULL
);
INSERT INTO idempotency_check.doubts (key) VALUES ('\x636166c3a920e8ab8be6b182e69bb8');
INSERT INTO idempotency_check.doubts (key) VALUES ('\x72756e6e696e67');
INSERT INTO idempotency_check.doubts (key) VALUES ('\x');
INSERT INTO idempotency_check.records (key, "position", token, record) VALUES ('\x', 0, 0, '{"format":1,"history":"7726941713666134334/00000001/16425/16427"}');
INSERT INTO idempotency_check.records (key, "position", token, record) VALUES ('\x636166c3a920e8ab8be6b182e69bb8', 1, 0, '{"operation_id":" Café 請求書 ","payload_hash":"4d4bbe59c6aad22442cde199a6a8a5f034405fcd78fb5a81c24ef249de1c45f1","status":"started","attempt":1,"at":"2027-01-02T11:20:54Z"}');
INSERT INTO idempotency_check.records (key, "position", token, record) VALUES ('\x636166c3a920e8ab8be6b182e69bb8', 2, 0, '{"operation_id":" Café 請求書 ","payload_hash":"4d4bbe59c6aad22442cde199a6a8a5f034405fcd78fb5a81c24ef249de1c45f1","status":"unknown","attempt":1,"at":"2027-01-02T11:20:54Z","note":"timeout"}');
INSERT INTO idempotency_check.records (key, "position", token, record) VALUES ('\x646f6e65', 1, 0, '{"operation_id":"done","payload_hash":"4d4bbe59c6aad22442cde199a6a8a5f034405fcd78fb5a81c24ef249de1c45f1","status":"started","attempt":1,"at":"2027-01-02T11:20:54Z","note":"first try"}');
INSERT INTO idempotency_check.records (key, "position", token, record) VALUES ('\x646f6e65', 2, 0, '{"operation_id":"done","payload_hash":"4d4bbe59c6aad22442cde199a6a8a5f034405fcd78fb5a81c24ef249de1c45f1","status":"not-applied","attempt":1,"at":"2027-01-02T11:20:54Z","note":"not in the ledger","by":"on-call"}');
INSERT INTO idempotency_check.records (key, "position", token, record) VALUES ('\x646f6e65', 3, 0, '{"operation_id":"done","payload_hash":"4d4bbe59c6aad22442cde199a6a8a5f034405fcd78fb5a81c24ef249de1c45f1","status":"started","attempt":2,"at":"2027-01-02T11:20:54Z"}');
INSERT INTO idempotency_check.records (key, "position", token, record) VALUES ('\x646f6e65', 4, 0, '{"operation_id":"done","payload_hash":"4d4bbe59c6aad22442cde199a6a8a5f034405fcd78fb5a81c24ef249de1c45f1","status":"succeeded","attempt":2,"at":"2027-01-02T11:20:54Z","receipt":{"id":12345678901234567890,"fee":1.10}}');
INSERT INTO idempotency_check.records (key, "position", token, record) VALUES ('\x72656c6561736564', 1, 0, '{"operation_id":"released","payload_hash":"4d4bbe59c6aad22442cde199a6a8a5f034405fcd78fb5a81c24ef249de1c45f1","status":"started","attempt":1,"at":"2027-01-02T11:20:54Z"}');
INSERT INTO idempotency_check.records (key, "position", token, record) VALUES ('\x72656c6561736564', 2, 0, '{"operation_id":"released","payload_hash":"4d4bbe59c6aad22442cde199a6a8a5f034405fcd78fb5a81c24ef249de1c45f1","status":"not-applied","attempt":1,"at":"2027-01-02T11:20:54Z"}');
INSERT INTO idempotency_check.records (key, "position", token, record) VALUES ('\x72756e6e696e67', 1, 0, '{"operation_id":"running","payload_hash":"4d4bbe59c6aad22442cde199a6a8a5f034405fcd78fb5a81c24ef249de1c45f1","status":"started","attempt":1,"at":"2027-01-02T11:20:54Z"}');
ALTER TABLE ONLY idempotency_check.doubts
    ADD CONSTRAINT doubts_pkey PRIMARY KEY (key);
ALTER TABLE ONLY idempotency_check.records
    ADD CONSTRAINT records_pkey PRIMARY KEY (key, "position");
