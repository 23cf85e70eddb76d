# `encoder` and `select` read only what was known by their dates; the headline score comes from later results.
# `train` is the date for the twin that the gate scores. Any `since` is where the training history starts.
# labnow moves them. They are in UTC if the sensor has a time zone.
cutoffs:
  granulation:
    encoder: "2026-01-08 09:07:56"
    select: "2026-01-08 09:07:56"
    train: "2026-01-08 09:07:56"
