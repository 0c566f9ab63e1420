"""PET DICOM: finding series in a folder, reading them with their SUV factors, and writing derived objects."""

import warnings

# pydicom quotes values that break the standard, and those can be a patient's name.
warnings.filterwarnings("ignore", category=UserWarning, module=r"pydicom\.")
