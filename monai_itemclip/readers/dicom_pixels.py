"""The pixels of DICOM files: slices in real units, and pictures as displayed."""

import io
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from pydicom.encaps import generate_frames
from pydicom.pixels import apply_color_lut, iter_pixels

from .dicom_header import LOSSY_JPEG, Header
from .series import Series, decoding

AIR = -1024
# pydicom would try GDCM first, which aborts the process on some damaged streams.
_DECODERS: dict[str, str] = {
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pylibjpeg"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    uid.RLELossless: "pydicom",
}


def _check_jpeg(stream: bytes, header: Header) -> None:
    """Walk a JPEG's segments up to its scan: GDCM ends the process on stray bytes or an impossible precision."""
    at, precision, size = 0, 0, []
    while (marker := stream[at : at + 2]) != b"\xff\xda":
        if len(marker) < 2 or marker[0] != 0xFF or marker[1] < 0xC0:
            raise ValueError("its JPEG header is broken")
        if marker[1] in (0xC0, 0xC1, 0xC2, 0xC3):
            precision, *size = struct.unpack_from(">BHHB", stream, at + 4)
        # A fill byte and the start of the image have no length.
        at += {0xFF: 1, 0xD8: 2}.get(marker[1]) or 2 + int.from_bytes(stream[at + 2 : at + 4], "big")
    if size != [header.get("Rows"), header.get("Columns"), header.get("SamplesPerPixel", 1)]:
        raise ValueError("its JPEG stream and its header differ on the image's size")
    if not 2 <= precision <= min(header.get("BitsAllocated"), 16):
        raise ValueError(f"its JPEG stream declares {precision} bits a sample")


def _lossy_jpeg(stream: bytes, tagged_rgb: bool) -> np.ndarray:
    """A frame as grey or RGB. The stream's own word on its colours outranks the header's, which is often wrong."""
    image: Any = Image.open(io.BytesIO(stream), formats=("JPEG",))
    # Only luminance and chroma are sampled or quantised differently. libjpeg knows the other signs itself.
    alike, named = len({layer[1:] for layer in image.layer}) == 1, bytes(layer[0] for layer in image.layer) == b"RGB"
    if tagged_rgb and alike and not named and not {"jfif", "adobe"} & image.info.keys():
        image.draft("YCbCr", image.size)  # which is to say, convert nothing
    return np.asarray(image)


def _dataset(header: Header) -> pydicom.Dataset:
    # From a file, pydicom would allocate whatever length a damaged element declares.
    with io.BytesIO(Path(header.path).read_bytes()) as content:
        dataset = pydicom.dcmread(content, force=True)
    dataset.file_meta.TransferSyntaxUID = uid.UID(header.syntax or uid.ImplicitVRLittleEndian)
    dataset.BitsStored = _bits(header) + _low_bits(header)  # pydicom takes no notice of HighBit
    dataset.PixelRepresentation = header.get("PixelRepresentation", 0)
    dataset.PlanarConfiguration = dataset.get("PlanarConfiguration") or 0
    return dataset


def _decoded(header: Header, dataset: pydicom.Dataset, indices: Sequence[int]) -> Iterator[np.ndarray]:
    """A frame at a time, since pydicom converts YBR to RGB through several float copies of all it is given."""
    if header.syntax in uid.JPEGTransferSyntaxes:
        streams = list(generate_frames(dataset.PixelData, number_of_frames=header.frames))
        for index in indices:
            _check_jpeg(streams[index], header)
        if header.syntax in LOSSY_JPEG:
            yield from (_lossy_jpeg(streams[i], header.get("PhotometricInterpretation") == "RGB") for i in indices)
            return
    for frame in iter_pixels(dataset, indices=indices, decoding_plugin=_DECODERS.get(header.syntax, "")):
        yield _lowered(header, frame.astype(frame.dtype.newbyteorder("=")))


def _bits(header: Header) -> int:
    return min(header.get("BitsStored") or 64, header.get("BitsAllocated"))


def _low_bits(header: Header) -> int:
    """How many unused bits lie below the stored ones."""
    high = header.get("HighBit", 0)
    return max(high + 1 - _bits(header), 0) if high < header.get("BitsAllocated") else 0


def _fits(frame: np.ndarray, bits: int) -> bool:
    signed = frame.dtype.kind == "i"
    return not max(int(frame.max()), ~int(frame.min()) if signed else 0) >> (bits - signed)


def _lowered(header: Header, frame: np.ndarray) -> np.ndarray:
    if not (low := _low_bits(header)):
        return frame
    if (fits := _fits(frame, _bits(header))) and "JPEG" in uid.UID(header.syntax).name:
        return frame  # these streams hold numbers, where the others hold words of bits
    if fits and (frame & (2**low - 1)).any():
        raise ValueError(f"{header.path}: its pixels do not lie in the bits that its HighBit says. Export it again.")
    frame >>= low
    return frame


def stored_frames(header: Header, indices: Sequence[int], into: Sequence[np.ndarray] = ()) -> Iterator[np.ndarray]:
    """The stored values of some grey frames. Plain 16-bit frames land in the int16 arrays `into`, if given."""
    bits, signed = header.get("BitsAllocated"), header.get("PixelRepresentation") == 1
    with decoding(header.path):
        if header.offset is None or bits != 16:
            yield from _decoded(header, _dataset(header), indices)
            return
        unused = bits - _bits(header) - _low_bits(header)
        with open(header.path, "rb") as file:
            for position, index in enumerate(indices):
                frame = into[position] if into else np.empty((header.get("Rows"), header.get("Columns")), np.int16)
                file.seek(header.offset + index * frame.nbytes)
                if file.readinto(frame.data) != frame.nbytes:
                    raise ValueError("part of its pixel data is missing")
                frame = frame.view("<i2" if signed else "<u2")
                # The bits above BitsStored may hold anything, such as an overlay. Looking is quicker than clearing.
                if unused and not _fits(frame, bits - unused):
                    frame <<= unused
                    frame >>= unused
                yield _lowered(header, frame)


def padding(header: Header, stored: np.ndarray) -> np.ndarray | None:
    """Where a frame holds the value that stands for "outside the field of view", if it does anywhere."""
    if (value := header.get("PixelPaddingValue")) is None:
        return None
    span = 2 ** min(_bits(header), 16)
    lowest = -span // 2 if header.get("PixelRepresentation") == 1 else 0
    low, high = sorted((end - lowest) % span + lowest for end in (value, header.get("PixelPaddingRangeLimit", value)))
    # Padding lies outside the range of the image. A value within it, such as 0 HU, is tissue.
    if not (low <= stored.min() <= high or low <= stored.max() <= high):
        return None
    return stored == low if low == high else (stored >= low) & (stored <= high)


def read_picture(header: Header) -> Series:
    with decoding(header.path):
        dataset, bits, photometric = _dataset(header), _bits(header), header.get("PhotometricInterpretation")
        lowest, table = -(2 ** (bits - 1)) * dataset.PixelRepresentation, None
        if photometric == "PALETTE COLOR":
            # Some writers put 8-bit entries in 16-bit words, whatever the descriptor says.
            table = apply_color_lut(np.arange(2 ** min(bits, 16), dtype=np.uint16), dataset)[:, :3]
            table = table.astype(np.float32) / 257 if table.max() > 255 else table.astype(np.uint8)
        for index, frame in enumerate(_decoded(header, dataset, range(header.frames))):
            if table is not None:
                frame = table.take(frame, 0)
            elif bits == 8 and lowest == 0:
                frame = frame.astype(np.uint8, copy=False)
            else:
                frame = (frame.astype(np.float32) - lowest) * 255 / (2**bits - 1)
            if index == 0:
                pixels = np.empty((header.frames, *np.atleast_3d(frame).shape), frame.dtype)
            pixels[index] = np.atleast_3d(255 - frame if photometric == "MONOCHROME1" else frame)
    return Series(pixels.transpose(3, 1, 2, 0), header.path, header.name, "picture", header.get("Modality", ""))
