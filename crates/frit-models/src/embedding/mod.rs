//! Sentence embeddings, from models as `sentence-transformers` lays them out.

mod layout;
mod pooling;
mod reader;
mod stage;

use std::cmp::Reverse;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use frit::prelude::*;
use frit::{Compiled, Error, Result, Visitor};

use layout::Layout;
use pooling::Pooling;
use reader::Reader;
use stage::Stage;

use crate::bert::{Bert, Config};
use crate::files::Json;

/// A batch has at most this many tokens, unless one text has more. It bounds the memory for any number of texts.
const BATCH_TOKENS: usize = 2048;
/// A text that would need more padding than this starts a new batch.
const MOST_PADDING: usize = 32;

/// A pretrained BERT-family model that turns each text into one vector.
///
/// It is a [`Module`] with Hugging Face's tensor names, whose weights begin frozen. Clones share the weights, and any
/// number of threads can use them at once.
///
/// ```no_run
/// let model = frit_models::EmbeddingModel::load("sentence-transformers/all-MiniLM-L6-v2")?;
/// let vectors = model.embed(["A cat sleeps.", "A kitten naps.", "Rates rose again."])?;
/// println!("{:.2}", vectors.matmul(vectors.t()));
/// # Ok::<(), frit::Error>(())
/// ```
#[derive(Clone)]
pub struct EmbeddingModel {
    parts: Arc<Parts>,
    /// `forward`, for any number of texts of any length.
    compiled: Arc<Compiled<'static, 2>>,
}

struct Parts {
    reader: Reader,
    encoder: Bert,
    pooling: Pooling,
    stages: Vec<Stage>,
    dimension: usize,
}

impl EmbeddingModel {
    /// Loads a model from a folder, a file in one, or a Hugging Face name, as
    /// [`LanguageModel::load`](crate::LanguageModel::load) does.
    ///
    /// Its own files say how tokens are pooled and what follows that. A plain encoder gives the mean of its tokens.
    ///
    /// # Errors
    ///
    /// If the model cannot be found or downloaded, a file is damaged, or the configuration is not supported.
    pub fn load(model: impl AsRef<Path>) -> Result<Self> {
        let layout = Layout::find(model.as_ref())?;
        let config = Config::parse(&Json::read(&layout.source.required("config.json")?)?)?;
        let reader = Reader::load(&layout, &config)?;
        let pooling = Pooling::parse(&layout.pooling, reader.prompt_length()?)?;
        let mut dimension = pooling.dimension(config.hidden_size);
        let stages = layout.stages.iter().map(|entry| Stage::load(&layout.source, entry, &mut dimension));
        let stages = stages.collect::<Result<_>>()?;
        let dimension = dimension.min(layout.model_settings.size_or("truncate_dim", dimension)?);
        let encoder = Bert::load(config, &layout.source.weights()?)?;
        let parts = Arc::new(Parts { reader, encoder, pooling, stages, dimension });
        let shared = parts.clone();
        let compiled = frit::compile(move |[ids, mask]| shared.forward(&ids, &mask));
        let compiled = (0..2).fold(compiled, |it, input| it.dynamic(input, 0, "batch").dynamic(input, 1, "length"));
        Ok(Self { parts, compiled: Arc::new(compiled) })
    }

    /// How many numbers an embedding has.
    pub fn dimension(&self) -> usize {
        self.parts.dimension
    }

    /// The embeddings of `texts`, in their order, as `f32` of shape `[texts, dimension]`.
    ///
    /// A text is cut to the model's longest sequence. Texts of like length are computed together, by one compiled
    /// function.
    ///
    /// # Errors
    ///
    /// Those of [`tokenize`](Self::tokenize), and if an embedding is not finite.
    pub fn embed(&self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Tensor> {
        let sequences = self.parts.reader.read(texts)?;
        let mut order: Vec<usize> = (0..sequences.len()).collect();
        order.sort_by_key(|&text| Reverse(sequences[text].len()));
        let sorted: Vec<&[u32]> = order.iter().map(|&text| &sequences[text][..]).collect();

        let dimension = self.dimension();
        let (mut embeddings, mut places) = (vec![0.0; order.len() * dimension], order.iter());
        for batch in batches(&sorted) {
            let rows = frit::no_grad(|| self.compiled.call(self.padded(batch)))?;
            let rows: Vec<f32> = rows.to_dtype(DType::F32).to_vec()?;
            if !rows.iter().all(|value| value.is_finite()) {
                return Err(Error::msg("the model gave an embedding that is not finite; its weights may be damaged"));
            }
            for (row, &place) in rows.chunks(dimension).zip(&mut places) {
                embeddings[place * dimension..][..dimension].copy_from_slice(row);
            }
        }
        Ok(Tensor::from_vec(embeddings, [order.len(), dimension]))
    }

    /// The token ids of `texts` and their mask, both `[texts, longest]`, for [`forward`](Self::forward).
    ///
    /// # Errors
    ///
    /// If a text has over 16 MB, or the tokenizer is faulty or does not fit the model.
    pub fn tokenize(&self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<[Tensor; 2]> {
        Ok(self.padded(&self.parts.reader.read(texts)?))
    }

    /// From integer token ids `[batch, length]` to embeddings `[batch, dimension]`. It can be differentiated.
    ///
    /// `mask` has the shape of `ids`, and is false or 0 for the padding, which comes last.
    #[track_caller]
    pub fn forward(&self, ids: &Tensor, mask: &Tensor) -> Tensor {
        frit::attempt(|| self.parts.forward(ids, mask))
    }

    fn padded(&self, sequences: &[impl AsRef<[u32]>]) -> [Tensor; 2] {
        let length = sequences.iter().map(|tokens| tokens.as_ref().len()).fold(1, usize::max);
        let slots = sequences.iter().flat_map(|tokens| (0..length).map(|position| tokens.as_ref().get(position)));
        let padding = self.parts.encoder.config.padding_token as i64;
        let (ids, mask) = slots.map(|slot| (slot.map_or(padding, |&id| id.into()), slot.is_some())).unzip();
        let shape = [sequences.len(), length];
        [Tensor::from_vec::<i64>(ids, shape), Tensor::from_vec::<bool>(mask, shape)]
    }
}

impl Parts {
    fn forward(&self, ids: &Tensor, mask: &Tensor) -> Result<Tensor> {
        let ([batch, length], [_, _]) = (ids.dims()?, mask.dims()?);
        let is_token = mask.ne(0).expand((batch, length));
        let pooled = self.pooling.apply(&self.encoder.forward(ids, &is_token)?, &is_token);
        Ok(self.stages.iter().fold(pooled, |x, stage| stage.forward(&x)).narrow(1, 0, self.dimension))
    }
}

/// Cuts sequences, which come longest first, into batches.
fn batches<'a>(mut sorted: &'a [&'a [u32]]) -> impl Iterator<Item = &'a [&'a [u32]]> {
    std::iter::from_fn(move || {
        let longest = sorted.first()?.len().max(1);
        let alike = sorted.partition_point(|tokens| tokens.len() + MOST_PADDING >= longest);
        sorted.split_off(..alike.min(BATCH_TOKENS / longest).max(1))
    })
}

impl Module for EmbeddingModel {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.parts.encoder.visit(visitor);
        self.parts.stages.iter().for_each(|stage| stage.visit(visitor));
    }
}

impl fmt::Debug for EmbeddingModel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("EmbeddingModel").field("dimension", &self.dimension()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_are_bounded_and_hold_little_padding() {
        let tokens = [0; 3000];
        let lengths = [3000, 1000, 1000, 1000, 100, 68, 67, 3, 0];
        let sorted = lengths.map(|length| &tokens[..length]);
        assert_eq!(batches(&sorted).map(<[_]>::len).collect::<Vec<_>>(), [1, 2, 1, 2, 1, 2]);
    }
}
