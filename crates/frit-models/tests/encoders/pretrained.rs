//! The default models against `sentence-transformers` and `transformers`.
//!
//! These download the models, so they run only when asked: `cargo test --test encoders -- --ignored`.

use std::fs;

use frit_models::{EmbeddingModel, ImageClassifier};
use png::{BitDepth, ColorType};

use crate::images::png;
use crate::{assert_close, assert_predicts, recorded};

/// A ball on a chequered board, as `scripts/make_vision_fixtures.py` draws it.
fn drawing(width: u32, height: u32) -> Vec<u8> {
    let pixel = |x: u32, y: u32| {
        if x.abs_diff(width / 3).pow(2) + y.abs_diff(height / 2).pow(2) < (height / 4).pow(2) {
            [230, y * 255 / height, x * 255 / width]
        } else {
            [(x * 8 / height + y * 8 / height) % 2 * 200 + 30; 3]
        }
    };
    let samples = (0..height).flat_map(|y| (0..width).flat_map(move |x| pixel(x, y))).map(|sample| sample as u8);
    png([width, height], ColorType::Rgb, BitDepth::Eight, Some(&samples.collect::<Vec<_>>()))
}

#[test]
#[ignore = "downloads a model"]
fn the_default_embedding_model() {
    let (texts, expected): (Vec<String>, Vec<Vec<f32>>) =
        recorded::<Vec<_>>("default_embeddings.json").into_iter().unzip();
    let model = EmbeddingModel::load("sentence-transformers/all-MiniLM-L6-v2").unwrap();
    assert_close(&model.embed(texts).unwrap().to_vec().unwrap(), &expected.concat(), 1e-5, "embeddings");
}

#[test]
#[ignore = "downloads a model"]
fn the_default_classifier() {
    let image = tempfile::NamedTempFile::new().unwrap();
    fs::write(&image, drawing(403, 301)).unwrap();
    let found = ImageClassifier::load("microsoft/resnet-50").unwrap().classify(&image, 5).unwrap();
    assert_predicts(found, recorded("default_labels.json"), 1e-4, "labels");
}
