//! Reading and resizing images, against Pillow.

use std::fs;
use std::sync::LazyLock;

use frit::DType;
use frit_models::ImageClassifier;
use png::{BitDepth, ColorType};
use serde_json::json;

use crate::{assert_close, assert_fails, tiny};

/// It neither rescales nor normalises, so its pixels are bytes.
static MODEL: LazyLock<ImageClassifier> = LazyLock::new(|| {
    let changes = json!({"preprocessor_config.json": {"do_rescale": false, "do_normalize": false}});
    ImageClassifier::load(tiny::changed("basic", &changes).path()).unwrap()
});

fn pixels(contents: &[u8]) -> frit::Result<Vec<f32>> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("picture");
    fs::write(&path, contents).unwrap();
    MODEL.preprocess(path)?.to_vec()
}

fn read(name: &str) -> Vec<u8> {
    fs::read(tiny::image(name)).unwrap()
}

pub fn png([width, height]: [u32; 2], colour: ColorType, depth: BitDepth, samples: Option<&[u8]>) -> Vec<u8> {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, width, height);
    encoder.set_color(colour);
    encoder.set_depth(depth);
    let mut writer = encoder.write_header().unwrap();
    samples.into_iter().for_each(|samples| writer.write_image_data(samples).unwrap());
    drop(writer);
    file
}

#[test]
fn every_format_size_and_orientation_gives_the_recorded_pixels() {
    let recorded = frit::load(tiny::fixture("pixels.npz")).unwrap();
    for (name, contents) in tiny::files(&tiny::fixture("images")) {
        let expected = recorded.get(&name).to_dtype(DType::F32).to_vec().unwrap();
        assert_close(&pixels(&contents).unwrap(), &expected, 0.0, name);
    }
}

#[test]
fn sixteen_bits_keep_their_upper_byte() {
    for colour in [ColorType::Grayscale, ColorType::GrayscaleAlpha, ColorType::Rgb, ColorType::Rgba] {
        let narrow: Vec<_> = (0..35 * colour.samples()).map(|index| (index * 37) as u8).collect();
        let wide: Vec<_> = narrow.iter().flat_map(|&byte| [byte, !byte]).collect();
        let read = |depth, samples| pixels(&png([7, 5], colour, depth, Some(samples))).unwrap();
        assert_eq!(read(BitDepth::Sixteen, &wide), read(BitDepth::Eight, &narrow), "{colour:?}");
    }
}

#[test]
fn stray_bytes_around_the_pixels_are_passed_over() {
    let jpeg = read("rgb.jpg");
    let (start, rest) = jpeg.split_at(jpeg.windows(2).position(|marker| marker == [0xff, 0xdb]).unwrap());
    assert_eq!(pixels(&[start, b"stray bytes", rest, b"and more"].concat()).unwrap(), pixels(&jpeg).unwrap());
}

#[test]
fn a_file_that_is_no_image_is_named() {
    assert_fails(pixels(b""), "picture: the file is empty");
    assert_fails(pixels(b"x"), "picture: not a JPEG or PNG image");
    assert_fails(pixels(b"GIF89a"), "picture: not a JPEG or PNG image");
    assert_fails(MODEL.preprocess("absent.png"), "absent.png: ");
    assert_fails(MODEL.preprocess(tiny::fixture("images")), "images: ");
}

#[test]
fn a_file_that_is_cut_short_is_an_error() {
    for (name, format) in [("rgb.png", "PNG"), ("rgb.jpg", "JPEG"), ("progressive.jpg", "JPEG")] {
        let contents = read(name);
        // The last bytes hold no pixels.
        for length in 4..contents.len() - 24 {
            assert_fails(pixels(&contents[..length]), &format!("picture: the {format} image is damaged"));
        }
    }
}

#[test]
fn a_damaged_byte_gives_pixels_or_an_error_of_one_line() {
    for name in ["turned-6.jpg", "progressive.jpg", "palette.png"] {
        let whole = read(name);
        for position in (0..whole.len()).step_by(7) {
            let mut contents = whole.clone();
            contents[position] ^= 1 << (position % 8);
            match pixels(&contents).map_err(|error| error.to_string()) {
                Ok(pixels) => assert_eq!(pixels.len(), 3 * 15 * 15),
                Err(message) => assert!(message.contains("picture: ") && !message.contains('\n'), "{message}"),
            }
        }
    }
}

#[test]
fn too_many_pixels_are_refused_from_the_header() {
    let header = png([1 << 30, 1 << 30], ColorType::Rgba, BitDepth::Eight, None);
    assert_fails(pixels(&header), "picture: the image is 1073741824 by 1073741824 pixels, but must have 1 to");
    assert_fails(pixels(&png([70_000, 1], ColorType::Rgb, BitDepth::Eight, None)), "the image is 70000 by 1 pixels");
    assert_fails(pixels(&png([9000, 9000], ColorType::Rgb, BitDepth::Eight, None)), "cannot hold 9000 by 9000");

    let mut jpeg = read("progressive.jpg");
    let frame = jpeg.windows(2).position(|marker| marker == [0xff, 0xc2]).unwrap();
    for (byte, expected) in [(0xf0, "picture: the image is 61680 by 61680"), (0x30, "cannot hold 12336 by 12336")] {
        jpeg[frame + 5..][..4].fill(byte);
        assert_fails(pixels(&jpeg), expected);
    }
}

#[test]
#[cfg(unix)]
fn a_file_is_refused_by_its_length_alone() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, read("rgb.png")).unwrap();
    file.as_file().set_len(1 << 30).unwrap();
    assert_fails(MODEL.preprocess(&file), "it has 1073741824 bytes, but the limit is");
}

#[test]
fn the_thinnest_images_give_their_middle() {
    let mut samples = vec![0; 65_535];
    samples[32_760..32_775].fill(200);
    for size in [[65_535, 1], [1, 65_535]] {
        assert_eq!(
            pixels(&png(size, ColorType::Grayscale, BitDepth::Eight, Some(&samples))).unwrap(),
            [200.0; 3 * 15 * 15]
        );
    }
}
