//! Keeps one transaction's messages until it commits, in a temporary file that has no name.
//!
//! They hold every column, and which ones are excluded can change before the commit. So they are encrypted,
//! under a key that only this process's memory ever has.

use std::io::{self, SeekFrom};

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use ring::rand::{SystemRandom, generate};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

/// What a transaction keeps in memory, unless one message is larger. There can be one for each backend.
const PIECE: usize = 128 << 10;

#[derive(Default)]
pub(super) struct Spool {
    /// For each message: its subtransaction, its length, and itself.
    piece: Vec<u8>,
    sealed: Option<Sealed>,
}

/// For each piece: its length, and itself encrypted.
struct Sealed {
    file: File,
    key: LessSafeKey,
    /// Where the next piece is written or read, which also makes each piece's nonce its own.
    offset: u64,
}

pub(super) struct Replay {
    /// With the offset of its end.
    sealed: Option<(Sealed, u64)>,
    last_piece: Option<Vec<u8>>,
    piece: Vec<u8>,
}

impl Spool {
    /// Gives whether the file has grown.
    pub async fn push(&mut self, subxid: u32, tag: u8, body: &[u8]) -> io::Result<bool> {
        self.piece.extend(subxid.to_be_bytes());
        self.piece.extend((1 + body.len() as u32).to_be_bytes());
        self.piece.push(tag);
        self.piece.extend(body);
        if self.piece.len() < PIECE {
            return Ok(false);
        }
        let sealed = match &mut self.sealed {
            Some(sealed) => sealed,
            none => none.insert(Sealed::create()?),
        };
        sealed.write(std::mem::take(&mut self.piece)).await.map(|()| true)
    }

    pub fn bytes_on_disk(&self) -> u64 {
        self.sealed.as_ref().map_or(0, |sealed| sealed.offset)
    }

    pub async fn replay(self) -> io::Result<Replay> {
        let mut replay = Replay { sealed: None, last_piece: Some(self.piece), piece: Vec::new() };
        if let Some(mut sealed) = self.sealed {
            sealed.file.flush().await?;
            sealed.file.seek(SeekFrom::Start(0)).await?;
            let end = std::mem::take(&mut sealed.offset);
            replay.sealed = Some((sealed, end));
        }
        Ok(replay)
    }
}

impl Replay {
    /// The next messages, each with its subtransaction.
    pub async fn next_piece(&mut self) -> io::Result<Option<impl Iterator<Item = (u32, &[u8])>>> {
        self.piece = match &mut self.sealed {
            Some((sealed, end)) if sealed.offset < *end => sealed.read().await?,
            _ => match self.last_piece.take() {
                Some(piece) => piece,
                None => return Ok(None),
            },
        };
        let mut rest = &self.piece[..];
        Ok(Some(std::iter::from_fn(move || {
            let mut word = || Some(u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?));
            let (subxid, length) = (word()?, word()?);
            Some((subxid, rest.split_off(..length as usize)?))
        })))
    }
}

impl Sealed {
    fn create() -> io::Result<Self> {
        let secret: [u8; 32] = generate(&SystemRandom::new()).map_err(damaged)?.expose();
        let key = LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &secret).map_err(damaged)?);
        Ok(Self { file: tempfile::tempfile()?.into(), key, offset: 0 })
    }

    fn nonce(&self) -> Nonce {
        let mut nonce = [0; 12];
        nonce[4..].copy_from_slice(&self.offset.to_be_bytes());
        Nonce::assume_unique_for_key(nonce)
    }

    async fn write(&mut self, mut piece: Vec<u8>) -> io::Result<()> {
        self.key.seal_in_place_append_tag(self.nonce(), Aad::empty(), &mut piece).map_err(damaged)?;
        self.file.write_u32(piece.len() as u32).await?;
        self.file.write_all(&piece).await?;
        self.offset += 4 + piece.len() as u64;
        Ok(())
    }

    async fn read(&mut self) -> io::Result<Vec<u8>> {
        let mut piece = vec![0; self.file.read_u32().await? as usize];
        self.file.read_exact(&mut piece).await?;
        let length = self.key.open_in_place(self.nonce(), Aad::empty(), &mut piece).map_err(damaged)?.len();
        self.offset += 4 + piece.len() as u64;
        piece.truncate(length);
        Ok(piece)
    }
}

fn damaged(_: ring::error::Unspecified) -> io::Error {
    io::Error::other("its file cannot be encrypted or decrypted")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn no_value_reaches_the_disk_as_it_is() {
        let mut spool = Spool::default();
        while spool.bytes_on_disk() < 3 * PIECE as u64 {
            spool.push(1, b'I', b"a card number").await.unwrap();
        }
        let (file, mut on_disk) = (&mut spool.sealed.as_mut().unwrap().file, Vec::new());
        file.flush().await.unwrap();
        file.seek(SeekFrom::Start(0)).await.unwrap();
        file.read_to_end(&mut on_disk).await.unwrap();
        assert!(on_disk.len() >= 3 * PIECE && !on_disk.windows(11).any(|bytes| bytes == b"card number"));
    }
}
