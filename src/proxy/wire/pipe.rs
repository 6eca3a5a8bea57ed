//! One direction of a connection. What is passed on is written from the buffer that it was read into.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes, BytesMut};

const SMALL_READ: usize = 4096;
const LARGE_READ: usize = 64 * 1024;

#[derive(Default)]
pub(crate) struct Pipe {
    input: BytesMut,
    /// How much of the start of `input` is to be written, after `output`.
    passed: usize,
    output: VecDeque<Bytes>,
    /// The last read filled the buffer, so more is likely to follow.
    is_busy: bool,
    is_large: bool,
}

impl Pipe {
    /// What has been read, and neither passed on nor dropped.
    pub fn unread(&self) -> &[u8] {
        &self.input[self.passed..]
    }

    pub fn pass(&mut self, count: usize) {
        self.passed += count;
    }

    pub fn discard(&mut self, count: usize) {
        self.set_passed_aside();
        self.input.advance(count);
    }

    /// Adds bytes of our own, after what has been passed so far.
    pub fn insert(&mut self, bytes: Bytes) {
        self.set_passed_aside();
        if !bytes.is_empty() {
            self.output.push_back(bytes);
        }
    }

    fn set_passed_aside(&mut self) {
        if self.passed > 0 {
            self.output.push_back(self.input.split_to(std::mem::take(&mut self.passed)).freeze());
        }
    }

    /// The buffer to append to. It is large only while reads fill it.
    pub fn room(&mut self) -> &mut BytesMut {
        if self.is_busy {
            self.input.reserve(LARGE_READ);
            self.is_large = true;
        } else if self.is_large && self.input.is_empty() {
            (self.input, self.is_large) = (BytesMut::with_capacity(SMALL_READ), false);
        } else if self.input.capacity() - self.input.len() < SMALL_READ / 2 {
            self.input.reserve(SMALL_READ);
        }
        &mut self.input
    }

    /// To be called after each attempt to read into [`room`](Self::room).
    pub fn note_read(&mut self) {
        self.is_busy = self.input.len() == self.input.capacity();
    }

    pub fn is_written(&self) -> bool {
        self.passed == 0 && self.output.is_empty()
    }

    /// Fills `slices` with the next bytes to write, and gives their number.
    pub fn to_write<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let passed = Some(&self.input[..self.passed]).filter(|passed| !passed.is_empty());
        let all = self.output.iter().map(|bytes| &bytes[..]).chain(passed);
        slices.iter_mut().zip(all).map(|(slice, bytes)| *slice = IoSlice::new(bytes)).count()
    }

    pub fn note_written(&mut self, mut count: usize) {
        while let Some(first) = self.output.front_mut() {
            if count < first.len() {
                return first.advance(count);
            }
            count -= first.len();
            self.output.pop_front();
        }
        self.input.advance(count);
        self.passed -= count;
    }
}
