-- The tables and functions of a journal in format 1. They keep records in order, and never
-- interpret a record. fitness.sql defines one more function.

create table idempotency_check.records (
    -- The folded operation id. The empty key is the metadata row; see metadata.rs.
    key bytea,
    position integer,
    -- Random, so that a writer that lost its connection can recognize its own record.
    token bigint not null default 0,
    -- Not jsonb, which would normalize numbers and reject \u0000.
    record text not null,
    -- Among the writers that read the same last record, only one can insert the next position.
    primary key (key, position)
);

-- The keys that have an unfinished operation, according to their last writer. This table only speeds
-- up listings. It is used only while it contains a sentinel: the empty key, or a key that starts
-- with the byte 0xfe.
create table idempotency_check.doubts (key bytea primary key);

-- A reply consists of a key's records and a trailing row with the fitness. The trailing row echoes
-- the key and the request's token, so that a reply cannot be mistaken for that of another request.
create type idempotency_check.reply as (
    key bytea, position integer, token bigint, record text, request bigint, fitness text
);

create function idempotency_check.read(_key bytea, _request bigint)
returns setof idempotency_check.reply language plpgsql stable as $$
begin
    return query
    select key, position, token, record, null::bigint, null::text
    from idempotency_check.records where key = _key order by position;
    return next (_key, null::integer, null::bigint, null::text, _request, idempotency_check.fitness());
end $$;

-- Appends a record if the fitness and the key's last record are still those that the writer read,
-- and replies 'stored' instead of the fitness. Otherwise returns the result of read().
create function idempotency_check.append(
    _key bytea, _token bigint, _fitness text, _last_position integer, _last_token bigint,
    _record text, _in_doubt boolean
) returns setof idempotency_check.reply language plpgsql as $$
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

-- Makes all earlier commits as durable as this one. A commit can be visible before a synchronous
-- standby has it, and only a transaction that has written waits for the standby. No operation's key
-- starts with the byte 0xff.
create function idempotency_check.sync() returns boolean language plpgsql as $$
declare
    _key bytea := '\xff'::bytea || int4send(pg_backend_pid());
begin
    insert into idempotency_check.doubts values (_key);
    delete from idempotency_check.doubts where key = _key;
    return true;
end $$;
