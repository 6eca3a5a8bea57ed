//! A message is a type byte, a length that counts itself, and a body.

use bytes::{BufMut, Bytes};

pub(crate) const HEADER: usize = 5;
/// What a cancel request has in the place of a protocol version.
pub(crate) const CANCEL: [u8; 4] = 80_877_102_u32.to_be_bytes();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub kind: u8,
    /// With the header. Less than [`HEADER`] if the length is false.
    pub size: usize,
}

impl Header {
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let [kind, length @ ..] = *bytes.first_chunk::<HEADER>()?;
        Some(Self { kind, size: usize::try_from(i32::from_be_bytes(length)).map_or(0, |length| length + 1) })
    }
}

/// The type and body of each whole message at the start of `bytes`.
pub(crate) fn split(mut bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let Header { kind, size } = Header::of(bytes)?;
        let body = bytes.get(HEADER..size)?;
        bytes = &bytes[size..];
        Some((kind, body))
    })
}

/// Reads a body from its start. `None` means that it ends too soon.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    /// Without its NUL.
    pub fn text(&mut self) -> Option<&'a [u8]> {
        let text = std::ffi::CStr::from_bytes_until_nul(self.0).ok()?.to_bytes();
        self.0 = &self.0[text.len() + 1..];
        Some(text)
    }

    pub fn count(&mut self) -> Option<usize> {
        Some(u16::from_be_bytes(self.bytes(2)?.try_into().ok()?).into())
    }

    pub fn number(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(self.bytes(4)?.try_into().ok()?))
    }

    /// A count, and that many OIDs.
    pub fn types(&mut self) -> Option<Vec<u32>> {
        (0..self.count()?).map(|_| self.number()).collect()
    }

    /// A count, and that many parameters or columns, each of which may be null.
    pub fn values(&mut self) -> Option<Vec<Option<&'a [u8]>>> {
        let value = |fields: &mut Self| match fields.number()? {
            u32::MAX => Some(None),
            length => fields.bytes(length as usize).map(Some),
        };
        (0..self.count()?).map(|_| value(self)).collect()
    }
}

pub(crate) fn put(out: &mut Vec<u8>, kind: u8, parts: &[&[u8]]) {
    out.put_u8(kind);
    out.put_u32(parts.iter().map(|part| part.len() as u32).sum::<u32>() + 4);
    parts.iter().for_each(|part| out.put_slice(part));
}

pub(crate) fn build(kind: u8, parts: &[&[u8]]) -> Bytes {
    let mut out = Vec::new();
    put(&mut out, kind, parts);
    out.into()
}

/// The error that ends a connection. It names us, so that nobody looks for it in Postgres's log.
pub(crate) fn fatal(sqlstate: &str, text: &str) -> Bytes {
    let text = text.replace('\0', "");
    build(b'E', &[b"SFATAL\0VFATAL\0C", sqlstate.as_bytes(), b"\0Mwalcache: ", text.as_bytes(), b"\0\0"])
}

/// One field of an ErrorResponse's body.
pub(crate) fn error_field(body: &[u8], wanted: u8) -> Option<&[u8]> {
    body.split(|&byte| byte == 0).find_map(|field| field.strip_prefix(&[wanted]))
}
