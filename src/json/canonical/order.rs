//! Sorts the members of each object by key.
//!
//! Members are written in input order and sorted when their object closes. A small object is
//! reordered in place. For a large object only the order is recorded, because moving the members
//! would copy the same bytes again at every nesting level.

use std::cmp::Ordering;
use std::ops::Range;

use crate::error::{ParseError, ParseErrorAt};

const MAX_SMALL_OBJECT_BYTES: usize = 1024;

/// A byte range with 32-bit offsets, to save memory on objects with many members. The input is at
/// most 64 MiB, and the canonical form is at most five times larger (`1e20,` expands the most).
type CompactRange = Range<u32>;

fn to_usize_range(span: &CompactRange) -> Range<usize> {
    span.start as usize..span.end as usize
}

struct Member {
    /// The first 8 key bytes after the prefix that all keys share. This integer decides most
    /// comparisons.
    prefix: u64,
    key_range: CompactRange,
    input_offset: u32,
    output_range: CompactRange,
}

impl Member {
    #[inline]
    fn get_key<'a>(&self, keys: &'a [u8]) -> &'a [u8] {
        &keys[to_usize_range(&self.key_range)]
    }
}

/// The members of a large object, in the order in which to emit them.
pub struct Reordering {
    /// The byte range between the object's braces.
    body_range: Range<usize>,
    members: Vec<CompactRange>,
}

/// The members of all open objects, innermost last.
#[derive(Default)]
pub struct Members {
    stack: Vec<Member>,
    keys: Vec<u8>,
    scratch: Vec<u8>,
    reorderings: Vec<Reordering>,
}

impl Members {
    pub fn len(&self) -> usize {
        self.stack.len()
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], input_offset: usize, output_offset: usize) {
        let start = self.keys.len() as u32;
        self.keys.extend_from_slice(key);
        self.stack.push(Member {
            prefix: 0,
            key_range: start..self.keys.len() as u32,
            input_offset: input_offset as u32,
            output_range: output_offset as u32..0,
        });
    }

    /// Sorts the members from `first_index` onward, and pops them from the stack. The last member
    /// must end at the end of `output`.
    #[inline]
    pub fn sort_from(&mut self, first_index: usize, output: &mut [u8]) -> Result<(), ParseErrorAt> {
        let (members, keys) = (&mut self.stack[first_index..], &self.keys);
        let Some(first_member) = members.first() else {
            return Ok(());
        };
        let keys_start = first_member.key_range.start as usize;
        let body_range = first_member.output_range.start as usize..output.len();
        let compare = |left: &Member, right: &Member| {
            let by_key = || compare_keys(left.get_key(keys), right.get_key(keys));
            left.prefix.cmp(&right.prefix).then_with(by_key)
        };

        if !members.is_sorted_by(|left, right| compare(left, right).is_lt()) {
            // The common key prefix is worth computing only for an object with many members.
            if members.len() > 16 {
                set_prefixes(members, keys);
            }
            let mut next_start = body_range.end as u32 + 1;
            for member in members.iter_mut().rev() {
                member.output_range.end = next_start - 1;
                next_start = member.output_range.start;
            }
            members.sort_unstable_by(compare);
            let mut adjacent_pairs = members.iter().zip(&members[1..]);
            let duplicate = adjacent_pairs.find(|(left, right)| compare(left, right).is_eq());
            if let Some((left, right)) = duplicate {
                let key = String::from_utf8_lossy(left.get_key(keys)).into_owned();
                let offset = left.input_offset.max(right.input_offset) as usize;
                return Err(ParseError::DuplicateKey(key).at(offset));
            }

            if body_range.len() > MAX_SMALL_OBJECT_BYTES {
                let members = members
                    .iter()
                    .map(|member| member.output_range.clone())
                    .collect();
                self.reorderings.push(Reordering {
                    body_range,
                    members,
                });
            } else {
                self.scratch.clear();
                for member in members {
                    self.scratch
                        .extend_from_slice(&output[to_usize_range(&member.output_range)]);
                    self.scratch.push(b',');
                }
                output[body_range.clone()].copy_from_slice(&self.scratch[..body_range.len()]);
            }
        }
        self.stack.truncate(first_index);
        self.keys.truncate(keys_start);
        Ok(())
    }

    pub fn into_reorderings(mut self) -> Vec<Reordering> {
        self.reorderings
            .sort_unstable_by_key(|object| object.body_range.start);
        self.reorderings
    }
}

fn set_prefixes(members: &mut [Member], keys: &[u8]) {
    let first_key = members[0].get_key(keys);
    let common_length = members
        .iter()
        .fold(first_key.len(), |common_length, member| {
            let pairs = first_key[..common_length].iter().zip(member.get_key(keys));
            pairs.take_while(|(left, right)| left == right).count()
        });
    for member in members {
        let mut prefix = [0; 8];
        for (slot, &byte) in prefix
            .iter_mut()
            .zip(&member.get_key(keys)[common_length..])
        {
            *slot = to_utf16_rank(byte);
        }
        member.prefix = u64::from_be_bytes(prefix);
    }
}

/// Passes `bytes[range]` to `sink`, with the members of each object in `reorderings` sorted.
pub fn emit_range(
    bytes: &[u8],
    mut range: Range<usize>,
    mut reorderings: &[Reordering],
    sink: &mut impl FnMut(&[u8]),
) {
    while range.len() > MAX_SMALL_OBJECT_BYTES {
        let skipped_count =
            reorderings.partition_point(|object| object.body_range.start <= range.start);
        reorderings = &reorderings[skipped_count..];
        let next = reorderings.first();
        let Some(object) = next.filter(|next| next.body_range.start < range.end) else {
            break;
        };
        sink(&bytes[range.start..object.body_range.start]);
        for (index, member) in object.members.iter().enumerate() {
            if index > 0 {
                sink(b",");
            }
            emit_range(bytes, to_usize_range(member), reorderings, sink);
        }
        range.start = object.body_range.end;
    }
    sink(&bytes[range]);
}

/// Compares two UTF-8 keys by their UTF-16 code units, as RFC 8785 requires.
fn compare_keys(left: &[u8], right: &[u8]) -> Ordering {
    match left.iter().zip(right).find(|(left, right)| left != right) {
        Some((&left, &right)) => to_utf16_rank(left).cmp(&to_utf16_rank(right)),
        None => left.len().cmp(&right.len()),
    }
}

/// Maps a UTF-8 byte to its rank in UTF-16 order. The orders differ only in that UTF-16 sorts
/// U+E000 to U+FFFF (lead bytes 0xEE and 0xEF) after the characters that need a surrogate pair.
fn to_utf16_rank(byte: u8) -> u8 {
    match byte {
        0xee | 0xef => byte + 0x10,
        _ => byte,
    }
}
