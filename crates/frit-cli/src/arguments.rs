//! The command line's grammar. The doc comments are its help text.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use frit_models::{GenerateOptions, LanguageModel, Message};

use crate::Failure;

const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// Runs models with frit, a tensor library in which plain tensor code is the fast code.
#[derive(Parser)]
#[command(name = "frit", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Where to compute: cpu, cuda:N or wgpu:N [default: FRIT_DEVICE, or cpu]
    #[arg(long, global = true, display_order = 100)]
    pub device: Option<String>,
    /// How many threads to compute with [default: one for each core]
    #[arg(long, global = true, display_order = 100, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Stream a language model's answer to a prompt
    Generate(Generate),
    /// Talk with a language model
    Chat(Answering),
    /// Turn texts into sentence embeddings
    Embed(Embed),
    /// Give the five likeliest labels of each image
    Classify(Classify),
    /// Run an ONNX model, and save its outputs
    Run(Run),
    /// Measure how fast a language model or an ONNX model is
    Bench(Bench),
    /// Measure how well a language model predicts a text
    Perplexity(Perplexity),
    /// Write a language model as a GGUF file, with smaller weights
    Quantize(Quantize),
    /// Show the kernels, the memory and a timed profile of an ONNX model
    Explain(Explain),
    /// List the tensors in a file
    Inspect(Inspect),
    /// List the devices, and say what is missing
    Doctor(Doctor),
}

#[derive(Args)]
pub struct Generate {
    /// What to ask, or with --raw the text to continue
    pub prompt: String,
    #[command(flatten)]
    pub answering: Answering,
    /// Continue the prompt as it is, without the chat template
    #[arg(long, conflicts_with = "system")]
    pub raw: bool,
    /// Print one JSON object: text, tokens and prompt_tokens
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Answering {
    /// A Hugging Face name, a GGUF file, a folder, or a file in one
    #[arg(long, default_value = DEFAULT_MODEL)]
    pub model: PathBuf,
    /// Instructions that come before the conversation
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// The most tokens in an answer
    #[arg(long, value_name = "N", default_value_t = 512, allow_negative_numbers = true)]
    max_tokens: usize,
    /// Higher is more adventurous; 0 always takes the likeliest token [default: 0.3]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f64>,
    /// Pick among the K likeliest tokens [default: 0, which is all]
    #[arg(long, value_name = "K", allow_negative_numbers = true)]
    top_k: Option<usize>,
    /// Pick among the likeliest tokens whose probabilities add up to P [default: 0.9]
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f64>,
    /// Make answers repeatable
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    seed: Option<u64>,
}

impl Answering {
    pub fn options(&self) -> Result<GenerateOptions, Failure> {
        let mut options = GenerateOptions::new().max_tokens(self.max_tokens);
        if let Some(temperature) = self.temperature {
            options = options.temperature(temperature);
        }
        if let Some(top_k) = self.top_k {
            options = options.top_k(top_k);
        }
        if let Some(top_p) = self.top_p {
            options = options.top_p(top_p);
        }
        if let Some(seed) = self.seed {
            options = options.seed(seed);
        }
        options.check().map_err(Failure::WrongCall)?;
        Ok(options)
    }

    /// The conversation before the user's first words.
    pub fn opening(&self) -> Vec<Message> {
        self.system.iter().map(Message::system).collect()
    }
}

#[derive(Args)]
pub struct Embed {
    /// The texts, each of which gets one vector
    #[arg(required = true, value_name = "TEXT")]
    pub texts: Vec<String>,
    /// A Hugging Face name, a folder, or a file in one
    #[arg(long, default_value = "sentence-transformers/all-MiniLM-L6-v2")]
    pub model: PathBuf,
    /// Print one JSON object: embeddings
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Classify {
    /// JPEG or PNG files
    #[arg(required = true, value_name = "IMAGE")]
    pub images: Vec<PathBuf>,
    /// A Hugging Face name, a folder, or a file in one
    #[arg(long, default_value = "microsoft/resnet-50")]
    pub model: PathBuf,
    /// Print one JSON object: images, each with its path and labels
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Inputs {
    /// The tensors for an ONNX model: .npz and .safetensors carry names, and .npy needs NAME=
    #[arg(long = "input", value_name = "[NAME=]FILE", num_args = 1..)]
    pub files: Vec<String>,
}

#[derive(Args)]
pub struct Run {
    /// An ONNX model
    pub file: PathBuf,
    #[command(flatten)]
    pub inputs: Inputs,
    /// Where to save the outputs: .npz, .safetensors, or .npy if there is just one
    #[arg(long, value_name = "FILE")]
    pub output: PathBuf,
}

#[derive(Args)]
pub struct Bench {
    /// An .onnx file, or a language model: a Hugging Face name, a GGUF file, a folder, or a file in one
    #[arg(default_value = DEFAULT_MODEL)]
    pub model: PathBuf,
    #[command(flatten)]
    pub inputs: Inputs,
    /// The length of a language model's prompt [default: 256]
    #[arg(long, value_name = "N")]
    pub prompt_tokens: Option<NonZeroUsize>,
    /// How many tokens to decode after it [default: 64]
    #[arg(long, value_name = "N")]
    pub new_tokens: Option<NonZeroUsize>,
    /// Print one JSON object: prefill_tokens_per_s, decode_tokens_per_s and first_decode_ms, or for ONNX median_ms and
    /// first_ms
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Perplexity {
    /// A text in UTF-8
    #[arg(value_name = "TEXTFILE")]
    pub file: PathBuf,
    /// A Hugging Face name, a GGUF file, a folder, or a file in one
    #[arg(long, default_value = DEFAULT_MODEL)]
    pub model: PathBuf,
    /// How many tokens are read together. The second half of them is scored
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..))]
    #[arg(default_value_t = LanguageModel::PERPLEXITY_WINDOW as u32)]
    pub window: u32,
    /// Print one JSON object: perplexity
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Quantize {
    /// A Hugging Face name, a GGUF file, a folder, or a file in one
    pub model: PathBuf,
    /// The file to write
    #[arg(value_name = "OUT.gguf")]
    pub output: PathBuf,
    /// How to store the weights: q8_0, q5_1, q5_0, q4_1, q4_0, f16, bf16 or f32
    #[arg(long = "type", value_name = "TYPE", default_value = "q8_0")]
    pub format: String,
}

#[derive(Args)]
pub struct Explain {
    /// An ONNX model
    pub file: PathBuf,
    #[command(flatten)]
    pub inputs: Inputs,
    /// Also write the report as a web page
    #[arg(long, value_name = "OUT")]
    pub html: Option<PathBuf>,
}

#[derive(Args)]
pub struct Inspect {
    /// A safetensors, GGUF, NumPy, PyTorch or ONNX file, or the index of a sharded model
    pub file: PathBuf,
    /// Print one JSON object: tensors, elements and bytes, for GGUF metadata, and for ONNX inputs and outputs
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Doctor {
    /// Also compare the chosen device with the CPU, and time it
    #[arg(long)]
    pub check: bool,
}
