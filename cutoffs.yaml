# `encoder` and `select` read only what was known by their dates; the headline score comes from later results.
# `train` is the date for the twin that the gate scores. labnow moves them. In UTC if the sensor has a zone.
cutoffs:
  granulation:
    encoder: "2026-01-11 09:05:52"
    select: "2026-01-11 09:05:52"
    train: "2026-01-11 09:05:52"
