"""The pixels of DICOM files: slices in real units, and pictures as displayed."""

import struct
from collections.abc import Iterator, Sequence

import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import generate_frames
from pydicom.pixels import apply_color_lut, iter_pixels, pixel_array

from .dicom_header import Header
from .series import Series, decoding

AIR = -1024
# pydicom would try GDCM first, which aborts the process on some damaged streams.
_DECODERS: dict[str, str] = {
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pylibjpeg"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    uid.JPEGBaseline8Bit: "pillow",
    uid.RLELossless: "pydicom",
}


def _check_jpeg(stream: bytes, header: Header) -> None:
    """Walk a JPEG's segments up to its scan: GDCM aborts the process on stray bytes between them."""
    at, size = 0, None
    while (marker := stream[at : at + 2]) != b"\xff\xda":
        if len(marker) < 2 or marker[0] != 0xFF or marker[1] < 0xC0:
            raise ValueError("its JPEG header is broken")
        if marker[1] in (0xC0, 0xC1, 0xC2, 0xC3):
            size = struct.unpack_from(">HHB", stream, at + 5)
        # A fill byte and the start of the image have no length.
        at += {0xFF: 1, 0xD8: 2}.get(marker[1]) or 2 + int.from_bytes(stream[at + 2 : at + 4], "big")
    if size != (header.get("Rows"), header.get("Columns"), header.get("SamplesPerPixel", 1)):
        raise ValueError("its JPEG stream and its header differ on the image's size")


def _dataset(header: Header) -> pydicom.Dataset:
    dataset = pydicom.dcmread(header.path, force=True)
    dataset.file_meta.TransferSyntaxUID = uid.UID(header.syntax or uid.ImplicitVRLittleEndian)
    if header.syntax in uid.JPEGTransferSyntaxes:
        for stream in generate_frames(dataset.PixelData, number_of_frames=header.frames):
            _check_jpeg(stream, header)
    return dataset


def stored_frames(header: Header, indices: Sequence[int], into: Sequence[np.ndarray] = ()) -> Iterator[np.ndarray]:
    """The stored values of some grey frames. Plain 16-bit frames land in the int16 arrays `into`, if given."""
    bits, signed = header.get("BitsAllocated"), header.get("PixelRepresentation") == 1
    with decoding(header.path):
        if header.offset is None or bits != 16:
            decoder = _DECODERS.get(header.syntax, "")
            for frame in iter_pixels(_dataset(header), indices=indices, decoding_plugin=decoder):
                yield frame.astype(frame.dtype.newbyteorder("="))
            return
        unused = bits - header.get("BitsStored", bits)
        with open(header.path, "rb") as file:
            for position, index in enumerate(indices):
                frame = into[position] if into else np.empty((header.get("Rows"), header.get("Columns")), np.int16)
                file.seek(header.offset + index * frame.nbytes)
                if file.readinto(frame.data) != frame.nbytes:
                    raise ValueError("part of its pixel data is missing")
                frame = frame.view("<i2" if signed else "<u2")
                # The bits above BitsStored may hold anything, such as an overlay. Looking is quicker than clearing.
                if unused and max(int(frame.max()), ~int(frame.min()) if signed else 0) >> (bits - unused - signed):
                    frame <<= unused
                    frame >>= unused
                yield frame


def padding(header: Header, stored: np.ndarray) -> np.ndarray | None:
    """Where a frame holds the value that stands for "outside the field of view", if it does anywhere."""
    if (value := header.get("PixelPaddingValue")) is None:
        return None
    span = 2 ** min(header.get("BitsStored", 16), 16)
    lowest = -span // 2 if header.get("PixelRepresentation") == 1 else 0
    low, high = sorted((end - lowest) % span + lowest for end in (value, header.get("PixelPaddingRangeLimit", value)))
    # Padding lies outside the range of the image. A value within it, such as 0 HU, is tissue.
    if not (low <= stored.min() <= high or low <= stored.max() <= high):
        return None
    return stored == low if low == high else (stored >= low) & (stored <= high)


def read_picture(header: Header) -> Series:
    with decoding(header.path):
        dataset = _dataset(header)
        pixels = pixel_array(dataset, decoding_plugin=_DECODERS.get(header.syntax, ""))  # YBR arrives as RGB
        bits, lowest = int(dataset.BitsStored), 0
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            pixels = apply_color_lut(pixels, dataset)[..., :3]
            # Some writers put 8-bit entries in 16-bit words, whatever the descriptor says.
            table = apply_color_lut(np.arange(2**bits, dtype=f"u{dataset.BitsAllocated // 8}"), dataset)
            bits = 16 if table.max() > 255 else 8
        elif dataset.PixelRepresentation == 1:
            lowest = -(2 ** (bits - 1))
        if bits == 8 and lowest == 0:
            pixels = pixels.astype(np.uint8, copy=False)
        else:
            pixels = (pixels.astype(np.float32) - lowest) * 255 / (2**bits - 1)
        if dataset.PhotometricInterpretation == "MONOCHROME1":
            pixels = 255 - pixels
        pixels = pixels.reshape(header.frames, dataset.Rows, dataset.Columns, -1)
    array = np.require(pixels, requirements="W").transpose(3, 1, 2, 0)
    return Series(array, header.path, header.name, kind="picture", modality=header.get("Modality", ""))
