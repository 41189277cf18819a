//! Receiving a file, and making sure that it is the one that was promised.

use std::io::{self, Read};

use frit::{Error, ErrorKind, Result};
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use super::Listing;

/// Hands `body` to `store` piece by piece. It is an error if the whole differs from `listing` in length or hash.
pub fn receive(mut body: impl Read, listing: &Listing, mut store: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let mut hash = hash_behind_etag(listing);
    let mut buffer = vec![0; 1 << 17];
    let mut received = 0;
    let stopped = |how, received| {
        Error::new(ErrorKind::Io, format!("it {how} after {received} of {} bytes; try again", listing.size))
    };
    loop {
        let bytes = match body.read(&mut buffer) {
            Ok(0) if received == listing.size => break,
            Ok(length @ 1..) => &buffer[..length],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) if is_timeout(&error) => return Err(stopped("stalled", received)),
            Ok(0) | Err(_) => return Err(stopped("was cut off", received)),
        };
        received += bytes.len() as u64;
        if received > listing.size {
            return Err(Error::new(
                ErrorKind::Io,
                format!("it is longer than the {} bytes that were announced", listing.size),
            ));
        }
        if let Some(hash) = &mut hash {
            hash.update(bytes);
        }
        store(bytes)?;
    }
    if hash.is_some_and(|hash| !hexadecimal(hash.finish().as_ref()).eq_ignore_ascii_case(&listing.etag)) {
        return Err(Error::new(
            ErrorKind::Io,
            "it arrived damaged: its hash is not the one that was announced; try again",
        ));
    }
    Ok(())
}

/// The Hub names large files by their SHA-256, and small ones as Git does. A mirror may use other etags.
fn hash_behind_etag(Listing { etag, size }: &Listing) -> Option<Context> {
    match etag.len() {
        _ if !etag.bytes().all(|byte| byte.is_ascii_hexdigit()) => None,
        64 => Some(Context::new(&SHA256)),
        40 => {
            let mut hash = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
            hash.update(format!("blob {size}\0").as_bytes());
            Some(hash)
        }
        _ => None,
    }
}

fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn is_timeout(error: &io::Error) -> bool {
    matches!(error.get_ref().and_then(|cause| cause.downcast_ref()), Some(ureq::Error::Timeout(_)))
}
