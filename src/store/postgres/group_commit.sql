-- The equivalent of the function `append` for many keys, with one fitness check. This is a plain
-- statement, so that it also works on a journal that an older version created.
--
-- The requests are sorted by key, so two of these statements cannot deadlock.
with requests as (
    select * from unnest($1, $2, $3, $4, $5) request (key, token, last_position, last_token, record)
), stored as (
    insert into idempotency_check.records
    select key, last_position + 1, token, record from requests
    where (select idempotency_check.fitness() = 'fit') and coalesce(
        (
            select position = last_position and token = last_token from idempotency_check.records
            where key = requests.key order by position desc limit 1
        ),
        last_position = 0
    )
    on conflict do nothing
    returning key, token, token = any ($6) as is_unfinished
), indexed as (
    insert into idempotency_check.doubts select key from stored where is_unfinished on conflict do nothing
), unindexed as (
    delete from idempotency_check.doubts where key = any (array(select key from stored where not is_unfinished))
)
select key, null::integer, null::bigint, null::text, token, 'stored' from stored
union all
-- A key with many or large records gets no reply, because reading it would delay the other
-- requests.
select reply.* from requests, idempotency_check.read(requests.key, requests.token) reply
where case when requests.token not in (select token from stored) then not exists (
    select from idempotency_check.records
    where key = requests.key and (position > 64 or octet_length(record) > $7) offset 0
) end
