format: 1                         # of this workspace; do not change
webhook: null                     # told of events; if secret, set LABNOW_WEBHOOK instead
cluster: null                     # a Dask scheduler, such as tcp://host:8786; null: this machine
nightly:
  schedule: "0 2 * * *"           # cron, in UTC, which has no clock changes; null: never
  time_limit: "4h"                # for one night
  stale_after: "36h"              # report a sensor whose newest data is older than this
  keep_versions: 10               # for each sensor, beside the live one and its predecessor
  keep_days: 60                   # of Prefect's history
sensors:
  quality:
    recipe: auto                  # auto, granulation or pellets
    preset: default               # default, paper or quick
    seed: 0                       # for the encoder and the selection
    prepare:
      target: quality             # the lab value to predict
      units: ""                   # of the target, for reports
      tags:                       # the inputs; remove any that leak the lab value
        - flow
        - temperature
        - pressure
      aliases: {}                 # a renamed tag's name in the files: its name above
      batch: null                 # the column with the batch number
      lab_in_process: false       # the target is a column of the process files
      reported: reported          # the lab column that tells when a result came out
      lab_delay: null             # or a fixed time from sample to result; neither: no lab feedback
      sampling_hour: null         # for lab times that are only a date
      sampled_until: null         # for composite samples, the lab column with their end
      repeats: mean               # how values of one sample become one result
      label_noise: null           # a result's scatter, if known; from many repeats it is found
      held: false                 # a lab value that repeats the one before is no new result
      interpolated: false         # nor is one on a straight line between its neighbours
      ahead: null                 # predict for a sample taken this much later
      timezone: null              # the plant's, such as Europe/Berlin
      running:                    # such as {tag: Feed, above: 10, settle: 30min}
        tag: flow
        above: 10.0
        below: null
        settle: "0s"
      simulated: true             # mark every figure as simulated
      exclude:
        periods: []               # such as [["2026-03-01", "2026-03-04 06:00"]]
        results: []               # sampled times of lab results to withdraw, in quotes
      process_files:
        time: null                # the time column; null finds it
        date_order: null          # dmy or mdy, for dates such as 03/04/2026
        decimal: "."              # the decimal mark, for numbers such as 1,234
        encoding: null            # for text other than UTF-8, UTF-16 or Windows-1252
        sheet: null               # the Excel sheet; null takes the only one with data
        good_quality: []          # quality flags that mean good; empty knows the usual ones
        missing: []               # numbers that stand for no reading
        never_missing: []         # tags for which those numbers are real readings
        interval: null            # the time between rows, for a file without a clock
        averaged_over: null       # for averages that carry the start of their interval
        resample: null            # keep each tag's last reading in every such interval
      lab_files:
        time: null                # the time column; null finds it
        date_order: null          # dmy or mdy, for dates such as 03/04/2026
        decimal: "."              # the decimal mark, for numbers such as 1,234
        encoding: null            # for text other than UTF-8, UTF-16 or Windows-1252
        sheet: null               # the Excel sheet; null takes the only one with data
        good_quality: []          # quality flags that mean good; empty knows the usual ones
        missing: []               # numbers that stand for no reading
        never_missing: []         # tags for which those numbers are real readings
        interval: null            # the time between rows, for a file without a clock
        averaged_over: null       # for averages that carry the start of their interval
        resample: null            # keep each tag's last reading in every such interval
    encoder:
      rows: null                  # for pellets, the bed's grid; null leaves it to the preset
      epochs: null                # for pellets, of the autoencoder; likewise
      furnace: null               # for pellets; see docs/pellets.md
    select:
      most_tags: 40               # with more tags than this, only the most telling are used
      roles: {}                   # for granulation, role: tag; they add the water and heat balance
      hit_within: 120             # for pellets, the error that still counts as a hit
    train:
      folds: null                 # validation folds; null leaves it to the recipe
      seed: 0                     # for the learners
      without:                    # learners to leave out, by their names in the report
        - forest
        - lightgbm
        - kernel
        - "dynamic linear"
      window: null                # train on no more than this much history
      bounds: [null, null]        # physical limits of the target
    gate:
      approval: auto              # manual: the gate only advises
      signs: {}                   # tag: "+" or "-"; a version with the other gain stays out
    limits:
      low: null                   # the specification; each limit adds the chance of being beyond it
      high: null
    stopped_after: null           # without readings for this long, `up` says so; null: five rows
    sql: {}                       # inboxes to fill from a database; see docs/data.md
