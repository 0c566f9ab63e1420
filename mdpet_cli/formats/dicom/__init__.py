"""PET DICOM: finding series in a folder, reading them with their SUV factors, and writing derived objects."""
