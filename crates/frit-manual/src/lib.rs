//! The snippets of the README and the manual, so that the tests do not build if one of them does not.

#![cfg(test)]
#![allow(unused, reason = "a snippet shows how to make something, and stops")]
#![allow(clippy::too_many_arguments, reason = "each is given all that any snippet takes for granted")]

use std::path::Path;

use frit::data::Batches;
use frit::prelude::*;
use frit::{DimVar, nn, optim};
use frit_models::{GenerateOptions, LanguageModel, LoraOptions, Message, Session};

include!(concat!(env!("OUT_DIR"), "/snippets.rs"));
