//! Appends the placeholder record that marks an operation as in doubt during a repair.

use std::mem;

use super::interface::{AppendTransaction, ReadIntegrity, Store, Write};
use super::repair::RepairRequest;
use crate::error::Result;
use crate::model::{Fragment, OperationId, Record};

/// Appends a placeholder for `id`, of whose lost records no fragment remains. Returns `false` if
/// the operation needs no placeholder.
pub fn append_placeholder(
    store: &dyn Store,
    id: &OperationId,
    request: &RepairRequest,
) -> Result<bool> {
    let mut transaction = PlaceholderTransaction {
        id,
        request,
        records: Vec::new(),
        needs_placeholder: false,
    };
    store.append(id, &mut transaction)?;
    Ok(transaction.needs_placeholder)
}

struct PlaceholderTransaction<'a> {
    id: &'a OperationId,
    request: &'a RepairRequest<'a>,
    records: Vec<Record>,
    /// The result of the last `decide`, which is the decision that the store performs.
    needs_placeholder: bool,
}

impl AppendTransaction for PlaceholderTransaction<'_> {
    fn visit_record(&mut self, record: Record) {
        self.records.push(record);
    }

    fn decide(&mut self, _: ReadIntegrity) -> Result<Write> {
        let records = mem::take(&mut self.records);
        let placeholder =
            (self.request.build_placeholder)(self.id, &Fragment::default(), &records)?;
        self.needs_placeholder = placeholder.is_some();
        Ok(placeholder.map_or(Write::Nothing, |record| Write::Record(record.into())))
    }
}
