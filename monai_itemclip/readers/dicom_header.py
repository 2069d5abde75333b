"""The attributes of a DICOM file that reading and indexing need, and whether it is a scan at all."""

from __future__ import annotations

import io
import mmap
import os
import re
import zlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydicom import uid
from pydicom.charset import convert_encodings, decode_bytes
from pydicom.datadict import dictionary_VR, tag_for_keyword
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.filereader import data_element_generator
from pydicom.valuerep import TEXT_VR_DELIMS

from .files import extension
from .series import Unusable, check_size, decoding

_KEYWORDS = """
    SpecificCharacterSet ImageType SOPClassUID AcquisitionTime AccessionNumber Modality SeriesDescription
    PatientName PatientID IssuerOfPatientID PatientBirthDate EchoTime InversionTime EchoNumbers TriggerTime
    DiffusionBValue DiffusionGradientOrientation SequenceName StudyInstanceUID SeriesInstanceUID SeriesNumber
    AcquisitionNumber InstanceNumber ImagePositionPatient ImageOrientationPatient TemporalPositionIdentifier
    SamplesPerPixel PhotometricInterpretation NumberOfFrames Rows Columns PixelSpacing BitsAllocated BitsStored
    PixelRepresentation PixelPaddingValue PixelPaddingRangeLimit RescaleIntercept RescaleSlope ModalityLUTSequence
    SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence
"""
_TAGS: dict[Any, str] = {tag_for_keyword(keyword): keyword for keyword in _KEYWORDS.split()}
_PIXEL_DATA = (0x7FE00008, 0x7FE00009, 0x7FE00010)
_UNDEFINED_LENGTH = 0xFFFFFFFF
_END_OF_FRAGMENTS = b"\xfe\xff\xdd\xe0"
_MAX_INFLATED = 2**28  # bytes of a deflated file

_STACKED = ("CT", "MR", "PT")  # modalities whose images are of no use without their place in the patient
_FLAT = ("US", "IVUS", "CR", "DX", "MG", "XA", "RF", "PX", "IO", "ES", "XC", "OP")
_LOCALIZER = re.compile(r"locali[sz]er|scout|topogram|scanogram|surview|(?<![a-z])(3.?pl(ane)?.?loc)", re.IGNORECASE)
_RENDERINGS = {"SCREEN SAVE", "PROJECTION IMAGE", "VOLREN", "DOSE_INFO"}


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
    def name(self) -> str:
        """The series description, less anything in it that repeats the patient's identifiers."""
        name = self.get("SeriesDescription", "")
        private = [self.get(keyword, "") for keyword in ("PatientID", "AccessionNumber", "PatientBirthDate")]
        for word in private + re.split(r"[\^=,\s]+", self.get("PatientName", "")):
            if len(word) > 2:
                name = re.sub(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", "", name, flags=re.IGNORECASE)
        return " ".join(name.split()) or self.get("Modality", "series")


@lru_cache(maxsize=4096)  # the slices of a series share nearly all their values
def _value(tag: int, raw: bytes, little: bool, character_set: str) -> Any:
    """Numbers as a tuple (US as one int), and anything else as text. pydicom's own conversion is 20 times slower."""
    vr = dictionary_VR(tag)
    if vr.startswith("US"):
        return int.from_bytes(raw[:2], "little" if little else "big")
    if vr == "FD":
        return raw.hex()  # only ever compared
    if vr in ("DS", "IS"):
        return tuple(float(part) for part in raw.strip(b" \0").split(b"\\") if part.strip())
    if raw.isascii() and b"\x1b" not in raw:
        return raw.decode().strip(" \0")
    return decode_bytes(raw, convert_encodings(character_set.split("\\")), TEXT_VR_DELIMS).strip(" \0")


def _file_meta(stream: Any) -> tuple[str, str]:
    """The transfer syntax and the storage class. Leaves `stream` at the start of the data set."""
    elements = data_element_generator(stream, False, True, lambda tag, *_: tag >> 16 != 2)
    meta = {int(element.tag): element.value for element in elements}
    syntax, storage = ((meta.get(tag) or b"").decode().strip(" \0") for tag in (0x00020010, 0x00020002))
    return syntax, storage


def _parse(path: str, stream: Any, size: int) -> Header:
    syntax, storage = _file_meta(stream)
    if storage == uid.MediaStorageDirectoryStorage:
        raise Unusable("an index file")
    in_place = syntax in ("", uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
    if syntax == uid.DeflatedExplicitVRLittleEndian:
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        stream = io.BytesIO(inflater.decompress(stream.read(), _MAX_INFLATED))
        if not inflater.eof:
            raise ValueError(f"it ends early, or inflates past the limit of {_MAX_INFLATED:,} bytes")
        size = stream.getbuffer().nbytes
    start = stream.tell()
    implicit = not re.fullmatch(rb"[A-Z]{2}", stream.read(6)[4:])  # some writers declare one and use the other
    stream.seek(start)
    little = syntax != uid.ExplicitVRBigEndian
    pixels: list[int] = []

    def at_pixels(tag: Any, _: str | None, length: int) -> bool:
        if int(tag) in _PIXEL_DATA:
            pixels[:] = int(tag), stream.tell(), length
        return bool(pixels)

    values: dict[str, Any] = {}
    for element in data_element_generator(stream, implicit, little, at_pixels, specific_tags=list(_TAGS)):
        tag = int(element.tag)
        if _TAGS[tag].endswith("Sequence"):
            value = convert_raw_data_element(element).value if isinstance(element, RawDataElement) else element.value
        else:
            value = _value(tag, element.value or b"", little, values.get("SpecificCharacterSet", ""))
        if element.value and (value or value == 0):
            values[_TAGS[tag]] = value
    storage = values.setdefault("SOPClassUID", storage)
    if not pixels:
        if not storage or "Image Storage" in uid.UID(storage).name:
            raise ValueError("it ends before its pixel data")
        raise Unusable(f"not an image ({uid.UID(storage).name})")
    tag, offset, length = pixels
    if length == _UNDEFINED_LENGTH:
        return Header(path, values, syntax, None, stream.rfind(_END_OF_FRAGMENTS, offset) >= 0)
    header = Header(path, values, syntax, offset if in_place and tag == _PIXEL_DATA[-1] else None, True)
    samples = 2 if values.get("PhotometricInterpretation") == "YBR_FULL_422" else values.get("SamplesPerPixel", 1)
    bits = header.frames * values["Rows"] * values["Columns"] * samples * values["BitsAllocated"]
    header.complete = bits // 8 <= length <= size - offset
    return header


def _check_usable(header: Header) -> None:
    modality, name = header.get("Modality"), header.get("SeriesDescription", "")
    if modality in ("SEG", "RTDOSE", "SM"):
        raise Unusable(f"not a scan (modality {modality})")
    if header.image_type & _RENDERINGS or (header.is_capture and modality not in _FLAT):
        raise Unusable("a screen capture or rendering")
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
            if extension(path):
                raise ValueError("no DICOM header")
            raise Unusable("not a scan in a known format" if start else "an empty file")
        # Mapped, the parser's many small reads and seeks cost no system calls.
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as stream:
            stream.seek(132 if has_preamble else 0)
            header = _parse(path, stream, os.fstat(file.fileno()).st_size)
        _check_usable(header)
        check_size(path, (header.values["Rows"], header.values["Columns"], header.frames))
        if not header.complete:
            raise ValueError("part of its pixel data is missing")
    return header
