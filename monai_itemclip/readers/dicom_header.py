"""The attributes of a DICOM file that reading and indexing need, and whether it is a scan at all."""

import contextlib
import io
import math
import mmap
import re
import struct
import zlib
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydicom import config, uid
from pydicom.charset import convert_encodings, decode_bytes
from pydicom.datadict import dictionary_VR, tag_for_keyword
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.filereader import data_element_generator
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32, STANDARD_VR, TEXT_VR_DELIMS

from .files import extension
from .names import series_name
from .series import Unusable, check_size, decoding

_KEYWORDS = """
    SpecificCharacterSet ImageType SOPClassUID AcquisitionTime AccessionNumber Modality SeriesDescription
    PatientName PatientID PatientBirthDate ContrastBolusAgent SliceThickness EchoTime InversionTime EchoNumbers
    TriggerTime ConvolutionKernel DiffusionBValue DiffusionGradientOrientation SequenceName StudyInstanceUID
    SeriesInstanceUID SeriesNumber AcquisitionNumber InstanceNumber ImagePositionPatient ImageOrientationPatient
    TemporalPositionIdentifier SamplesPerPixel PhotometricInterpretation NumberOfFrames Rows Columns PixelSpacing
    BitsAllocated BitsStored HighBit PixelRepresentation PixelPaddingValue PixelPaddingRangeLimit RescaleIntercept
    RescaleSlope RescaleType ModalityLUTSequence SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence
    FloatPixelData DoubleFloatPixelData PixelData
"""
_TAGS: dict[Any, str] = {tag_for_keyword(keyword): keyword for keyword in _KEYWORDS.split()}
GEOMETRY = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
# Any other malformed number counts as absent. These become NaN, which is refused where they are needed.
_ESSENTIAL = (*GEOMETRY, "RescaleSlope", "RescaleIntercept", "NumberOfFrames")
_PIXEL_DATA = (0x7FE00008, 0x7FE00009, 0x7FE00010)
_SEQUENCES = {tag for tag, keyword in _TAGS.items() if keyword.endswith("Sequence")}
_VRS = {vr.encode() for vr in STANDARD_VR}
_LONG_VRS = {vr.encode() for vr in EXPLICIT_VR_LENGTH_32}
_DELIMITERS = (0xFFFEE00D, 0xFFFEE0DD)  # of an item and of a sequence
_MAX_VALUE = 1024  # bytes; the attributes above are all far shorter
_UNDEFINED_LENGTH = 0xFFFFFFFF
_END_OF_FRAGMENTS = b"\xfe\xff\xdd\xe0"
_MAX_INFLATED = 2**28  # bytes of a deflated file
# zip, gzip, bzip2, xz, 7z, rar, zstd, tar and a disc image
_ARCHIVE = rb"(?s)PK\x03\x04|\x1f\x8b\x08|BZh\d|\xfd7zXZ|7z\xbc\xaf|Rar!\x1a|\(\xb5/\xfd|.{257}ustar|.{32769}CD001"
_SYNTAXES = {"", *uid.AllTransferSyntaxes} - {uid.JPEG2000MCLossless, uid.JPEG2000MC}

CAPTURE = "a screen capture or rendering"
LOSSY_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_STACKED = ("CT", "MR", "PT")  # modalities whose images are of no use without their place in the patient
_FLAT = ("US", "IVUS", "CR", "DX", "MG", "XA", "RF", "PX", "IO", "ES", "XC", "OP")
_LOCALIZER = re.compile(r"locali[sz]er|scout|topogram|scanogram|surview|(?<![a-z])(3.?pl(ane)?.?loc)", re.IGNORECASE)
_RENDERINGS = {"SCREEN SAVE", "PROJECTION IMAGE", "VOLREN", "DOSE_INFO"}


class Truncated(ValueError):
    """An image that ends before its pixels do. What was read of it may tell which study it belongs to."""

    def __init__(self, path: str, values: dict[str, Any] | None = None) -> None:
        cause = "is truncated or corrupt (pixel data is missing). Export or copy it again."
        super().__init__(path if values is None else f"{path} {cause}")  # pickle passes the message alone
        self.study = (values or {}).get("StudyInstanceUID", "")


@dataclass(slots=True)
class Header:
    path: str
    values: dict[str, Any]  # by keyword; empty attributes are absent
    syntax: str
    offset: int | None  # where the pixels start, if they lie in the file as plain little-endian integers
    complete: bool  # whether the file holds all the pixel data that it declares

    def get(self, keyword: str, default: Any = None) -> Any:
        return self.values.get(keyword, default)

    @property
    def frames(self) -> int:
        return max(int(self.get("NumberOfFrames", (1,))[0]), 1)

    @property
    def image_type(self) -> set[str]:
        return {part.strip() for part in self.get("ImageType", "").upper().split("\\")}

    @property
    def is_capture(self) -> bool:
        return f"{self.get('SOPClassUID')}.".startswith(f"{uid.SecondaryCaptureImageStorage}.")

    @property
    def is_picture(self) -> bool:
        placed = "ImagePositionPatient" in self.values or "PerFrameFunctionalGroupsSequence" in self.values
        return self.get("Modality") in _FLAT or not (placed or self.get("Modality") in _STACKED)

    @property
    def kin(self) -> tuple:
        """What it shares with the other slices of its series, if each has a series UID of its own."""
        return tuple(map(self.get, ("Modality", "SeriesNumber", "SeriesDescription")))

    @property
    def name(self) -> str:
        private = " ".join(self.get(keyword, "") for keyword in ("PatientName", "PatientID", "AccessionNumber"))
        return series_name(self.get("SeriesDescription", ""), private) or self.get("Modality", "series")


@lru_cache(maxsize=4096)  # the slices of a series share nearly all their values
def _value(tag: int, raw: bytes, little: bool, character_set: str) -> Any:
    """Numbers as a tuple (US as one int), and anything else as text."""
    vr = dictionary_VR(tag)
    if vr.startswith("US"):
        return int.from_bytes(raw[:2], "little" if little else "big")
    if vr == "FD":
        return raw.hex()  # only ever compared
    if vr in ("DS", "IS"):
        parts = [part for part in raw.strip(b" \0").split(b"\\") if part.strip()]
        with contextlib.suppress(ValueError):
            if math.isfinite(sum(numbers := tuple(map(float, parts)))):
                return numbers
        return (math.nan,) * len(parts) if _TAGS[tag] in _ESSENTIAL else None
    if raw.isascii() and b"\x1b" not in raw:
        return raw.decode().strip(" \0")
    return decode_bytes(raw, convert_encodings(character_set.split("\\")), TEXT_VR_DELIMS).strip(" \0")


def _elements(
    data: Any, at: int, implicit: bool, little: bool, wanted: Container[int]
) -> Iterator[tuple[int, int, int, int]]:
    """The tag, start, value's start and length of the wanted top-level elements, from byte `at` on.

    pydicom's parser builds every element and nested data set, which takes longer than reading a slice's pixels.
    """
    order = "<" if little else ">"
    short, long = struct.Struct(f"{order}HH2sH").unpack_from, struct.Struct(f"{order}L").unpack_from
    depth, last = 0, len(data) - 8
    while at <= last:
        start = at
        group, number, vr, length = short(data, at)
        at += 8
        if implicit or group == 0xFFFE or vr not in _VRS:  # an explicit file may nest implicit sequences
            (length,) = long(data, at - 4)
        elif vr in _LONG_VRS:
            (length,) = long(data, at)
            at += 4
        tag = group << 16 | number
        if tag in wanted and not depth:
            yield tag, start, at, length
        if length == _UNDEFINED_LENGTH:
            depth += 1
        elif tag in _DELIMITERS:
            depth -= 1
        elif not tag:
            return  # zeros, as an interrupted copy leaves them
        else:
            at += length


def _file_meta(data: Any, at: int) -> tuple[str, str, int]:
    """The transfer syntax, the storage class, and where the data set starts."""
    meta = {}
    if data[at : at + 2] == b"\2\0":
        for tag, _, start, length in _elements(data, at, False, True, range(0x00020000, 0x00030000)):
            at = start + length
            meta[tag] = data[start : min(at, start + 64)]
            if data[at : at + 2] != b"\2\0":
                break
    syntax, storage = (meta.get(tag, b"").decode().strip(" \0") for tag in (0x00020010, 0x00020002))
    return syntax, storage, at


def _sequence(data: Any, start: int, implicit: bool, little: bool) -> Any:
    stream = io.BytesIO(data) if isinstance(data, bytes) else data
    stream.seek(start)
    element = next(data_element_generator(stream, implicit, little))
    return (convert_raw_data_element(element) if isinstance(element, RawDataElement) else element).value


def _parse(path: str, data: Any, at: int) -> Header:
    syntax, storage, at = _file_meta(data, at)
    if storage == uid.MediaStorageDirectoryStorage:
        raise Unusable("an index file")
    in_place = syntax in ("", uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
    if syntax == uid.DeflatedExplicitVRLittleEndian:
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        data, at = inflater.decompress(data[at:], _MAX_INFLATED), 0
        if not inflater.eof:
            raise ValueError(f"it ends early, or inflates past the limit of {_MAX_INFLATED:,} bytes")
    implicit = data[at + 4 : at + 6] not in _VRS  # some writers declare one and use the other
    little = syntax != uid.ExplicitVRBigEndian
    values: dict[str, Any] = {}
    for tag, start, offset, length in _elements(data, at, implicit, little, _TAGS):
        if tag in _PIXEL_DATA:
            break
        if tag in _SEQUENCES:
            values[_TAGS[tag]] = _sequence(data, start, implicit, little)
        elif 0 < length <= _MAX_VALUE:
            value = _value(tag, data[offset : offset + length], little, values.get("SpecificCharacterSet", ""))
            if value or value == 0:
                values[_TAGS[tag]] = value
    else:
        kind = uid.UID(values.get("SOPClassUID", storage), config.IGNORE).name
        if not kind or "Image Storage" in kind or "SOPClassUID" not in values:
            raise Truncated(path, values)
        raise Unusable(f"not an image ({kind})")
    values.setdefault("SOPClassUID", storage)
    if missing := {"Rows", "Columns", "BitsAllocated"} - values.keys():
        raise ValueError(f"it has pixel data and no {min(missing)}")
    if length == _UNDEFINED_LENGTH:
        return Header(path, values, syntax, None, data.rfind(_END_OF_FRAGMENTS, offset) >= 0)
    header = Header(path, values, syntax, offset if in_place and tag == _PIXEL_DATA[-1] else None, True)
    samples = 2 if values.get("PhotometricInterpretation") == "YBR_FULL_422" else values.get("SamplesPerPixel", 1)
    bits = header.frames * values["Rows"] * values["Columns"] * samples * values["BitsAllocated"]
    header.complete = bits // 8 <= length <= len(data) - offset
    return header


def _check_usable(header: Header) -> None:
    modality, name = header.get("Modality"), header.get("SeriesDescription", "")
    if modality in ("SEG", "RTDOSE", "SM"):
        raise Unusable(f"not a scan (modality {modality})")
    if header.image_type & _RENDERINGS or (header.is_capture and modality not in _FLAT):
        raise Unusable(CAPTURE)
    if header.syntax in uid.MPEGTransferSyntaxes:
        raise Unusable("MPEG video, which is not supported; export the loop as JPEG frames")
    if header.syntax not in _SYNTAXES or (header.syntax in LOSSY_JPEG and header.get("BitsStored", 8) > 8):
        kind = "12-bit JPEG" if header.syntax in LOSSY_JPEG else f"transfer syntax {header.syntax}"
        raise Unusable(f"{kind}, which is not supported; decompress it (dcmdjpeg, gdcmconv --raw) or export it so")
    if header.is_picture:
        return
    is_survey = modality == "MR" and name.lower().startswith("survey")
    if "LOCALIZER" in header.image_type or _LOCALIZER.search(name) or is_survey:
        raise Unusable("a localizer")
    if "MOSAIC" in header.image_type:
        raise Unusable("a Siemens mosaic; convert it to NIfTI with dcm2niix")
    if header.get("SamplesPerPixel", 1) != 1 or header.get("PhotometricInterpretation") == "PALETTE COLOR":
        raise Unusable("a colour map or rendering")
    if header.get("ModalityLUTSequence"):
        raise Unusable("real units given by a look-up table, which is not supported")


def read_header(path: str) -> Header:
    """The header of a scan. Raises Unusable for any other sound file, and ValueError for a damaged one."""
    with decoding(path), open(path, "rb", buffering=0) as file:
        start = file.read(132)
        has_preamble = start[128:] == b"DICM"
        # A bare data set, as old archives store it, begins with one of the first tags of group 2 or 8.
        if not has_preamble and not re.match(rb"[\x02\x08]\0[\0-\x18]\0([A-Z]{2}|.\0\0\0)", start, re.DOTALL):
            if re.match(_ARCHIVE, start + file.read(2**15)):
                raise Unusable("an archive or compressed file; unpack it, and give the folder")
            if extension(path):
                raise ValueError("no DICOM header")
            raise Unusable("not a scan in a known format" if start else "an empty file")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            header = _parse(path, data, 132 if has_preamble else 0)
        _check_usable(header)
        check_size(path, (header.values["Rows"], header.values["Columns"], header.frames))
        if not header.complete:
            raise Truncated(path, header.values)
    return header
