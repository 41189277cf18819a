//! The snippets of the README and the manual, so that the tests do not build if one of them does not.

#![cfg(test)]
#![allow(unused, reason = "a snippet shows how to make something, and stops")]

use std::path::Path;

use frit::data::Batches;
use frit::prelude::*;
use frit::{DimVar, nn, optim};
use frit_models::{GenerateOptions, LanguageModel, LoraOptions, Message, Session};

include!(concat!(env!("OUT_DIR"), "/snippets.rs"));
