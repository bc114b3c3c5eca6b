//! Replaces a truncated last line with placeholder records.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::file_set::FileSet;
use super::journal_file::{JournalFile, map_files};
use super::lock::LockMode;
use super::replacement::{Replacement, replace_range};
use super::shard::Shard;
use crate::error::{Error, ErrorKind, Result};
use crate::model::{OperationId, Record, RecordRef};
use crate::store::placeholder::append_placeholder;
use crate::store::scan::TruncatedTail;
use crate::store::{Repair, RepairRequest, Store};

/// A file whose only error is a truncated last line.
struct TruncatedFile {
    shard: Option<Shard>,
    tail: TruncatedTail,
}

pub fn repair_journal(
    store: &dyn Store,
    files: &FileSet,
    request: &RepairRequest,
) -> Result<Repair> {
    let (records, truncated_files) = find_truncated_files(files)?;
    let mut repair = Repair {
        records,
        ..Repair::default()
    };
    if truncated_files.is_empty() {
        return Ok(repair);
    }
    for file in truncated_files.iter().filter(|_| !request.is_list_complete) {
        ensure_lost_operations_known(files, file, request.in_flight_ids)?;
    }

    // Operations in intact files get their placeholders first. If the repair is killed, a rerun
    // does nothing once no file is truncated.
    for id in request.in_flight_ids {
        let shard = files.get_shard(id.as_str());
        let is_file_intact = truncated_files.iter().all(|file| file.shard != shard);
        if is_file_intact && append_placeholder(store, id, request)? {
            repair.in_doubt.push(id.clone());
        }
    }
    for file in &truncated_files {
        match replace_truncated_tail(files, file, request)? {
            Some((backup, placeholders)) => {
                repair.kept.push(backup);
                repair
                    .in_doubt
                    .extend(placeholders.into_iter().map(|record| record.id));
            }
            // A concurrent repair changed the file, so the scan results are stale.
            None => return repair_journal(store, files, request),
        }
    }
    Ok(repair)
}

/// Validates every record. Returns the record count and the truncated files.
fn find_truncated_files(files: &FileSet) -> Result<(u64, Vec<TruncatedFile>)> {
    let results = map_files(files, |file| {
        let (mut record_count, shard) = (0, file.shard);
        let tail = scan_intact_records(&file, |_| Some(()), |()| record_count += 1)?;
        let truncated_file = tail.map(|mut tail| {
            // An id that belongs in another shard must be corrupt, so it is discarded.
            let is_in_wrong_shard = |id: &mut OperationId| files.get_shard(id.as_str()) != shard;
            tail.fragment.id.take_if(is_in_wrong_shard);
            TruncatedFile { shard, tail }
        });
        Ok((record_count, truncated_file))
    })?;
    let record_count = results.iter().map(|(record_count, _)| record_count).sum();
    Ok((
        record_count,
        results
            .into_iter()
            .filter_map(|(_, truncated_file)| truncated_file)
            .collect(),
    ))
}

/// Fails if `file` may have lost a record of an operation that neither the fragment nor
/// `in_flight_ids` identifies.
fn ensure_lost_operations_known(
    files: &FileSet,
    file: &TruncatedFile,
    in_flight_ids: &[OperationId],
) -> Result<()> {
    let is_in_this_file = |id: &OperationId| files.get_shard(id.as_str()) == file.shard;
    let problem = match &file.tail.fragment {
        _ if in_flight_ids.iter().any(is_in_this_file) => return Ok(()),
        fragment if fragment.id.is_none() => "the truncated record has no operation_id",
        fragment if fragment.may_contain_other_records => {
            "further records may be lost with the truncated one"
        }
        _ => return Ok(()),
    };
    let error = Error::new(ErrorKind::Refused, problem).with_code("lost-operations-unknown");
    Err(error
        .with_context(files.get_label(file.shard))
        .with_hint("name each operation that was in flight"))
}

/// Atomically replaces the truncated line with placeholder records. Returns the backup's path and
/// the placeholders, or `None` if the file has changed since `find_truncated_files`.
fn replace_truncated_tail(
    files: &FileSet,
    TruncatedFile { shard, tail }: &TruncatedFile,
    request: &RepairRequest,
) -> Result<Option<(PathBuf, Vec<Record>)>> {
    let file = JournalFile::open(files, *shard, LockMode::Write)?;
    file.ensure_active()?;
    Replacement::ensure_no_hard_links(&file)?;

    let ids = request.in_flight_ids.iter().chain(&tail.fragment.id);
    let ids = BTreeSet::from_iter(ids.filter(|id| files.get_shard(id.as_str()) == *shard));
    let mut records = Vec::new();
    let extract = |record: &RecordRef| {
        let is_affected = ids.iter().any(|id| id.as_str() == record.id);
        is_affected.then(|| Record::from_record_ref(record))
    };
    let current_tail = scan_intact_records(&file, extract, |record| records.push(record))?;
    if current_tail
        .is_none_or(|current| (current.offset, &current.bytes) != (tail.offset, &tail.bytes))
    {
        return Ok(None);
    }

    let mut placeholders = Vec::new();
    for id in ids {
        placeholders.extend((request.build_placeholder)(id, &tail.fragment, &records)?);
    }
    let lines = Vec::from_iter(placeholders.iter().map(|record| record.as_json().as_str()));
    let text = if lines.is_empty() {
        String::new()
    } else {
        file.format_line(&lines.join("\n"), tail.offset)?
    };
    // The backup is durable before the bytes are removed. Its name is deterministic, so that a
    // rerun overwrites it.
    let checksum = crc32fast::hash(&tail.bytes);
    let backup = file.resolve_path()?.to_backup_path(tail.offset, checksum);
    backup.write_durably(&tail.bytes)?;
    replace_range(&file, tail.offset..file.len(), &text)?;
    Ok(Some((backup.as_path().to_owned(), placeholders)))
}

fn scan_intact_records<T: Send>(
    file: &JournalFile,
    extract: impl Fn(&RecordRef) -> Option<T> + Sync,
    mut sink: impl FnMut(T),
) -> Result<Option<TruncatedTail>> {
    let mut tail = None;
    let extract = |record: &RecordRef| Ok(extract(record));
    let scan_result = file.scan_and_validate(&mut tail, extract, |_, item| {
        sink(item);
        Ok(())
    });
    match scan_result {
        Err(error) if tail.is_none() => Err(error),
        _ => Ok(tail),
    }
}
