//! Rewrites the files that contain records to redact. Each file is replaced atomically, under its
//! lock.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::file_set::FileSet;
use super::journal_file::{FileBatch, JournalFile};
use super::lock::LockMode;
use super::path;
use super::replacement::Replacement;
use super::shard::SYNC_THREAD_COUNT;
use crate::error::{Error, Result};
use crate::model::{OperationId, RecordRef};
use crate::store::scan::{Shape, parallel};
use crate::store::{ProgressMeter, Redaction, Scope, Selection};
use crate::text::limits;
use crate::text::quote::DisplayPath;

pub fn redact_journal(files: &FileSet, selection: Selection) -> Result<Redaction> {
    let mut shards = match selection {
        Selection::Ids(ids) => Vec::from_iter(ids.iter().map(|id| files.get_shard(id.as_str()))),
        Selection::Filter(_) => files.list_shards(),
    };
    shards.sort_unstable();
    shards.dedup();

    let meter = ProgressMeter::new(&files.options, shards.len() as u64);
    let counts = parallel::try_map(&shards, SYNC_THREAD_COUNT, |&shard| {
        let file = JournalFile::open(files, shard, LockMode::Write)?;
        file.ensure_active()?;
        let counts = match selection {
            Selection::Ids(ids) => redact_file(&file, ids),
            Selection::Filter(select_ids) => {
                let mut batch = FileBatch {
                    file: &file,
                    scope: Scope::All,
                };
                select_ids(&mut batch).and_then(|ids| redact_file(&file, &ids))
            }
        };
        counts.inspect(|_| meter.advance(1))
    })?;
    Ok(Redaction {
        operations: counts.iter().map(|(operations, _)| operations).sum(),
        records: counts.iter().map(|(_, records)| records).sum(),
        copies: find_copies(files)?,
    })
}

/// Returns the number of changed operations and the number of changed records.
fn redact_file<'a>(
    file: &JournalFile,
    ids: impl IntoIterator<Item = &'a OperationId>,
) -> Result<(u64, u64)> {
    let ids: HashSet<&str> = ids.into_iter().map(OperationId::as_str).collect();
    let (mut replacement, mut changed_ids, mut record_count) = (None, HashSet::new(), 0);
    let mut size = file.len();
    let extract = |record: &RecordRef| match ids.get(&*record.id) {
        Some(&id) => Ok(record.to_redacted_text()?.map(|text| (id, text))),
        None => Ok(None),
    };
    let shape = file.scan_and_validate(&mut None, extract, |range, (id, text)| {
        changed_ids.insert(id);
        record_count += 1;
        size = size + text.len() as u64 - (range.end - range.start);
        match &mut replacement {
            Some(replacement) => replacement,
            None => replacement.insert(Replacement::begin(file)?),
        }
        .replace_range(range, &text)
    })?;
    if shape != Shape::Lines {
        limits::DOCUMENT
            .ensure_within(size)
            .map_err(Error::in_file(file.label()))?;
    }
    match replacement {
        Some(replacement) => replacement.commit()?,
        // An earlier redaction may have been killed between its rename and the directory sync.
        None if !ids.is_empty() => file.resolve_path()?.sync_parent()?,
        None => {}
    }
    Ok((changed_ids.len() as u64, record_count))
}

/// Lists the copies that migrations and repairs have left next to the journal, or inside a
/// directory journal.
fn find_copies(files: &FileSet) -> Result<Vec<PathBuf>> {
    let Some(journal_path) = &files.path else {
        return Ok(Vec::new());
    };
    let resolved_path = if journal_path.is_direct_name() {
        journal_path.clone()
    } else {
        journal_path
            .canonicalize()
            .map_err(Error::io("resolve the path", journal_path))?
    };
    let mut copies = find_copies_in(resolved_path.parent())?;
    if files.is_directory {
        copies.extend(find_copies_in(resolved_path.as_path())?);
    }
    copies.sort_unstable();
    Ok(copies)
}

fn find_copies_in(directory: &Path) -> Result<Vec<PathBuf>> {
    let list_copies = || {
        let mut copies = Vec::new();
        for entry in directory.read_dir()? {
            let name = entry?.file_name();
            if path::is_copy_name(&name.to_string_lossy()) {
                copies.push(directory.join(name));
            }
        }
        Ok(copies)
    };
    list_copies().map_err(Error::io("list copies", DisplayPath(directory)))
}
