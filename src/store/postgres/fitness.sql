-- Reports whether commits may have been lost. metadata.rs substitutes the two expressions in
-- braces.
--
-- The metadata row is stored in the records table, so truncating or reloading that table also
-- affects the row. Its token is the id of the transaction that wrote it, which no longer equals
-- xmin after a reload.
create or replace function idempotency_check.fitness() returns text language plpgsql stable as $$
declare
    pin json;
    is_original boolean;
    is_logged boolean;
    this_table text;
begin
    -- One query, since every call of the journal pays for each.
    select record, token = xmin::text::bigint,
        (select relpersistence = 'p' from pg_class where oid = records.tableoid),
        {table}
    into strict pin, is_original, is_logged, this_table
    from idempotency_check.records where key = '';
    if pg_is_in_recovery() then
        return 'standby';
    elsif not is_logged then
        return 'unlogged';
    elsif not is_original or pin ->> 'table' is distinct from this_table then
        return 'other-history';
    elsif pin ->> 'timeline' = 'trusted' then
        return 'fit';
    elsif pin ->> 'timeline' is distinct from {timeline} then
        return 'other-history';
    elsif current_setting('fsync') <> 'on' then
        return 'no-fsync';
    end if;
    return 'fit';
exception
    when no_data_found then return 'emptied';
    when too_many_rows then return 'other-history';
end $$;
