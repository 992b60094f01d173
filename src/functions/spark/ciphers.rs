//! AES, with Spark's layout: the initialization vector, then the cipher text, and in GCM the tag.

use aes::cipher::block_padding::Pkcs7;
use aes::cipher::consts::{U12, U16};
use aes::cipher::{
    BlockCipher, BlockDecrypt, BlockDecryptMut, BlockEncrypt, BlockEncryptMut, BlockSizeUser, KeyInit, KeyIvInit,
};
use aes::{Aes128, Aes192, Aes256};
use aes_gcm::AesGcm;
use aes_gcm::aead::{Aead, Payload};

use super::Entry;
use super::call::{Call, Typed};
use super::kernel::{Bin, Str, rows};
use crate::error::{Error, Result};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("aes_encrypt(expr, key[, mode, padding, iv, aad])", |call| {
        let has_vector = call.args.len() > 4;
        let encrypted = rows!(with_defaults(call.clone()).or(5, Typed::text("")), |plain: Bin,
                                                                                   key: Bin,
                                                                                   mode: Str,
                                                                                   padding: Str,
                                                                                   given: Bin,
                                                                                   aad: Bin|
         -> Bin {
            let mode = Mode::named(mode, padding, aad)?;
            let vector: Vec<u8> = if given.is_empty() {
                std::iter::repeat_with(rand::random).take(mode.vector_length()).collect()
            } else {
                given.to_vec()
            };
            [&vector[..], &Job { mode, key, vector: &vector, aad, encrypts: true }.run(plain)?].concat()
        })?;
        // Each row needs a vector of its own, even if its text is a constant.
        Ok(
            if has_vector && call.args[4].expr.as_literal().is_none_or(|given| given.try_as_str().flatten() != Some(""))
            {
                encrypted
            } else {
                encrypted.volatile()
            },
        )
    }),
    ("aes_decrypt|try_aes_decrypt(expr, key[, mode, padding, aad])", |call| {
        let plain =
            rows!(with_defaults(call.clone()), |all: Bin, key: Bin, mode: Str, padding: Str, aad: Bin| -> Bin {
                let mode = Mode::named(mode, padding, aad)?;
                let (vector, sealed) = all.split_at_checked(mode.vector_length()).ok_or_else(failed)?;
                Job { mode, key, vector, aad, encrypts: false }.run(sealed)?
            })?;
        Ok(if call.name.starts_with("try_") { plain.leniently() } else { plain })
    }),
];

fn with_defaults(call: Call) -> Call {
    call.or(2, Typed::text("GCM")).or(3, Typed::text("DEFAULT")).or(4, Typed::text(""))
}

fn failed() -> Error {
    Error::invalid("AES failed: the key, the vector or the cipher text is wrong")
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Ecb,
    Cbc,
    Gcm,
}

impl Mode {
    fn named(mode: &str, padding: &str, aad: &[u8]) -> Result<Self> {
        match (&*mode.to_uppercase(), &*padding.to_uppercase(), aad.is_empty()) {
            ("ECB", "PKCS" | "DEFAULT", true) => Ok(Self::Ecb),
            ("CBC", "PKCS" | "DEFAULT", true) => Ok(Self::Cbc),
            ("GCM", "NONE" | "DEFAULT", _) => Ok(Self::Gcm),
            _ => Err(Error::invalid(
                "AES takes ECB or CBC with the padding PKCS, or GCM with none, and only GCM takes an AAD",
            )),
        }
    }

    fn vector_length(self) -> usize {
        match self {
            Self::Ecb => 0,
            Self::Cbc => 16,
            Self::Gcm => 12,
        }
    }
}

struct Job<'a> {
    mode: Mode,
    key: &'a [u8],
    vector: &'a [u8],
    aad: &'a [u8],
    encrypts: bool,
}

impl Job<'_> {
    fn run(&self, input: &[u8]) -> Result<Vec<u8>> {
        match self.key.len() {
            _ if self.vector.len() != self.mode.vector_length() => None,
            16 => self.with::<Aes128>(input),
            24 => self.with::<Aes192>(input),
            32 => self.with::<Aes256>(input),
            _ => return Err(Error::invalid("a key of AES has 16, 24 or 32 bytes")),
        }
        .ok_or_else(failed)
    }

    fn with<C: BlockCipher + BlockSizeUser<BlockSize = U16> + BlockEncrypt + BlockDecrypt + KeyInit>(
        &self,
        input: &[u8],
    ) -> Option<Vec<u8>> {
        let payload = Payload { msg: input, aad: self.aad };
        match (self.mode, self.encrypts) {
            (Mode::Ecb, true) => {
                Some(ecb::Encryptor::<C>::new_from_slice(self.key).ok()?.encrypt_padded_vec_mut::<Pkcs7>(input))
            }
            (Mode::Ecb, false) => {
                ecb::Decryptor::<C>::new_from_slice(self.key).ok()?.decrypt_padded_vec_mut::<Pkcs7>(input).ok()
            }
            (Mode::Cbc, true) => Some(
                cbc::Encryptor::<C>::new_from_slices(self.key, self.vector)
                    .ok()?
                    .encrypt_padded_vec_mut::<Pkcs7>(input),
            ),
            (Mode::Cbc, false) => cbc::Decryptor::<C>::new_from_slices(self.key, self.vector)
                .ok()?
                .decrypt_padded_vec_mut::<Pkcs7>(input)
                .ok(),
            (Mode::Gcm, true) => {
                AesGcm::<C, U12>::new_from_slice(self.key).ok()?.encrypt(self.vector.into(), payload).ok()
            }
            (Mode::Gcm, false) => {
                AesGcm::<C, U12>::new_from_slice(self.key).ok()?.decrypt(self.vector.into(), payload).ok()
            }
        }
    }
}
