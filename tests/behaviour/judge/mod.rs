//! The classification of results and errors.

mod api_responses;
mod criteria;
mod exceptions;
mod functions;
mod inconclusive;
mod indicators;
mod numbers;
