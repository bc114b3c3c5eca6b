-- Run once, by hand. The database must be UTF-8, on PostgreSQL 13 or later.

-- Similar ids share one sequence of records, so that a claim sees them and races with them.
create function fold(id text) returns text immutable language sql
    as $$ select lower(btrim(normalize(id, nfc), E' \t\n\f\r') collate "C") $$;

create table receipts (
    operation_id text not null,
    folded_id text generated always as (fold(operation_id)) stored,
    position integer not null,
    payload_hash text not null,
    status text not null,
    attempt integer not null,
    at timestamptz not null default now(),
    receipt text,
    note text,
    -- Of the writers that saw the same records, only one can add the next.
    primary key (folded_id, position)
);

-- The last position of an id's sequence, and its records as a journal.
create function journal(id text, out last_position integer, out records json) stable language sql as $$
    select coalesce(max(position), 0), coalesce(json_agg(receipts order by position), '[]')
    from receipts where folded_id = fold(id)
$$;
