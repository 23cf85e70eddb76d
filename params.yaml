format: 1                         # of this workspace; do not change
webhook: null                     # told of events; if secret, set LABNOW_WEBHOOK instead
nightly:
  schedule: "0 2 * * *"           # cron, in UTC, which has no clock changes; null: never
  time_limit: "4h"                # for one night
  stale_after: "36h"              # report a sensor whose newest data is older than this
  keep_versions: 10               # for each sensor, beside those that are live or have served
  keep_days: 60                   # of Prefect's history
sensors:
  granulation:
    recipe: granulation           # auto, granulation or pellets
    preset: quick                 # default, paper or quick
    seed: 0                       # for the encoder and the selection
    prepare:
      target: moisture            # the lab value to predict
      units: "%"                  # of the target, for reports
      tags:                       # the inputs; remove any that leak the lab value
        - "bed_temperature"
        - "inlet_temperature"
        - airflow
        - "outlet_temperature"
        - "spray_pressure"
        - "spray_rate"
      aliases: {}                 # a renamed tag's name in the files: its name above
      batch: batch                # the column with the batch number
      lab_in_process: false       # the target is a column of the process files
      reported: null              # the lab column that tells when a result came out
      lab_delay: null             # or a fixed time from sample to result; neither: no lab feedback
      sampling_hour: null         # for lab times that are only a date
      sampled_until: null         # for composite samples, the lab column with their end
      repeats: mean               # how values of one sample become one result
      label_noise: null           # a result's scatter, if known; from many repeats it is found
      held: false                 # a lab value that repeats the one before is no new result
      interpolated: false         # nor is one on a straight line between its neighbours
      ahead: null                 # predict for a sample taken this much later
      timezone: null              # the plant's, such as Europe/Berlin
      running: null               # such as {tag: Feed, above: 10, settle: 30min}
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
      roles:                      # for granulation, role: tag; they add the water and heat balance
        spray_rate: "spray_rate"
        airflow: airflow
        inlet_temperature: "inlet_temperature"
        outlet_temperature: "outlet_temperature"
        product_temperature: "bed_temperature"
      hit_within: 120             # for pellets, the error that still counts as a hit
    train:
      folds: null                 # validation folds; null leaves it to the recipe
      seed: 0                     # for the learners
      without: []                 # learners to leave out, by their names in the report
      window: null                # train on no more than this much history
      bounds: [null, null]        # physical limits of the target
    data: granulation             # its directory under data/, which sensors may share; do not change
    gate:
      approval: auto              # manual: the gate only advises
      signs: {}                   # tag: "+" or "-"; a version with the other gain stays out
    limits:
      low: null                   # the specification; each limit adds the chance of being beyond it
      high: null
    stopped_after: null           # without readings for this long, `up` says so; null: five rows
    sql: {}                       # inboxes to fill from a database; see docs/deliveries.md
  pellets:
    recipe: pellets               # auto, granulation or pellets
    preset: quick                 # default, paper or quick
    seed: 0                       # for the encoder and the selection
    prepare:
      target: strength            # the lab value to predict
      units: N                    # of the target, for reports
      tags:                       # the inputs; remove any that leak the lab value
        - "windbox 2 temperature"
        - "UDD hood temperature"
        - "windbox 3 temperature"
        - "windbox 4 temperature"
        - "windbox 5 temperature"
        - "windbox 6 temperature"
        - "windbox 7 temperature"
        - "windbox 8 temperature"
        - "windbox 9 temperature"
        - "windbox 10 temperature"
        - "windbox 11 temperature"
        - "windbox 12 temperature"
        - "windbox 13 temperature"
        - "windbox 14 temperature"
        - "windbox 15 temperature"
        - "DDD hood temperature"
        - "AF hood temperature"
        - "C2 hood temperature"
        - "PH hood temperature 1"
        - "PH hood temperature 2"
        - "PH hood temperature 3"
        - "PH hood temperature 4"
        - "PH hood temperature 5"
        - "PH hood temperature 6"
        - "PH hood temperature 7"
        - "PH hood temperature 8"
        - "F hood temperature 1"
        - "F hood temperature 2"
        - "C1 hood temperature 1"
        - "C1 hood temperature 2"
        - "C1 hood temperature 3"
        - "burner 1 temperature"
        - "burner 1 gas flow"
        - "burner 2 temperature"
        - "burner 2 gas flow"
        - "burner 3 temperature"
        - "burner 3 gas flow"
        - "burner 4 temperature"
        - "burner 4 gas flow"
        - "burner 5 temperature"
        - "burner 5 gas flow"
        - "burner 6 temperature"
        - "burner 6 gas flow"
        - "burner 7 temperature"
        - "burner 7 gas flow"
        - "burner 8 temperature"
        - "burner 8 gas flow"
        - "burner 9 temperature"
        - "burner 9 gas flow"
        - "burner 10 temperature"
        - "burner 10 gas flow"
        - "burner 11 temperature"
        - "burner 11 gas flow"
        - "burner 12 temperature"
        - "burner 12 gas flow"
        - "burner 13 temperature"
        - "burner 13 gas flow"
        - "burner 14 temperature"
        - "burner 14 gas flow"
        - "burner 15 temperature"
        - "burner 15 gas flow"
        - "burner 16 temperature"
        - "burner 16 gas flow"
        - "burner 17 temperature"
        - "burner 17 gas flow"
        - "burner 18 temperature"
        - "burner 18 gas flow"
        - "burner 19 temperature"
        - "burner 19 gas flow"
        - "burner 20 temperature"
        - "burner 20 gas flow"
        - "burner 21 temperature"
        - "burner 21 gas flow"
        - "burner 22 temperature"
        - "burner 22 gas flow"
        - "burner 23 temperature"
        - "burner 23 gas flow"
        - "burner 24 temperature"
        - "burner 24 gas flow"
        - "burner 25 temperature"
        - "burner 25 gas flow"
        - "burner 26 temperature"
        - "burner 26 gas flow"
        - "burner 27 temperature"
        - "burner 27 gas flow"
        - "burner 28 temperature"
        - "burner 28 gas flow"
        - "burner 29 temperature"
        - "burner 29 gas flow"
        - "burner 30 temperature"
        - "burner 30 gas flow"
        - "burner 31 temperature"
        - "burner 31 gas flow"
        - "burner 32 temperature"
        - "burner 32 gas flow"
        - "UDD hood pressure 1"
        - "UDD hood pressure 2"
        - "DDD hood pressure 1"
        - "DDD hood pressure 2"
        - "PH hood pressure 1"
        - "F hood pressure 1"
        - "F hood pressure 2"
        - "F hood pressure 3"
        - "F hood pressure 4"
        - "C1 hood pressure 1"
        - "C2 hood pressure 1"
        - "windbox 2 pressure"
        - "windbox 3 pressure"
        - "windbox 4 pressure"
        - "windbox 5 pressure"
        - "windbox 6 pressure"
        - "windbox 7 pressure"
        - "windbox 8 pressure"
        - "windbox 9 pressure"
        - "windbox 10 pressure"
        - "windbox 11 pressure"
        - "windbox 12 pressure"
        - "windbox 13 pressure"
        - "windbox 14 pressure"
        - "windbox 15 pressure"
        - "windbox 16 pressure"
        - "windbox 17 pressure"
        - "windbox 18 pressure"
        - "windbox 19 pressure"
        - "windbox 20 pressure"
        - "windbox 21 pressure"
        - "layer thickness 1"
        - "layer thickness 2"
        - "layer thickness 3"
        - "layer thickness 4"
        - "layer thickness 5"
        - "grate speed"
        - "hearth thickness"
        - "green pellet feed"
      aliases: {}                 # a renamed tag's name in the files: its name above
      batch: null                 # the column with the batch number
      lab_in_process: false       # the target is a column of the process files
      reported: reported          # the lab column that tells when a result came out
      lab_delay: null             # or a fixed time from sample to result; neither: no lab feedback
      sampling_hour: null         # for lab times that are only a date
      sampled_until: null         # for composite samples, the lab column with their end
      repeats: "weakest-sixth"    # how values of one sample become one result
      label_noise: null           # a result's scatter, if known; from many repeats it is found
      held: false                 # a lab value that repeats the one before is no new result
      interpolated: false         # nor is one on a straight line between its neighbours
      ahead: "15min"              # predict for a sample taken this much later
      timezone: null              # the plant's, such as Europe/Berlin
      running: null               # such as {tag: Feed, above: 10, settle: 30min}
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
      furnace:                    # for pellets; see docs/pellets.md
        speed: {tags: ["grate speed"], unit: "m/min"}
        depth: {tags: ["layer thickness 1", "layer thickness 2", "layer thickness 3", "layer thickness 4", "layer thickness 5"], unit: mm}
        hearth: {tags: ["hearth thickness"], unit: mm}
        diameter: 0.012           # of a pellet, in m
        voidage: 0.4
        water: 0.095              # kg for each kg of dry green pellets
        feo: 0.16                 # mass fraction in the green pellets
        oxidising:                # the preheating and firing zones
          - PH
          - F
        windboxes:                # in order, lengths in m; in upflow the inlet is below
          - zone: UDD
            length: 3.0
            flow: up
            inlet: {tags: ["windbox 2 temperature"], unit: C}
            differential: {tags: ["windbox 2 pressure"], minus: ["UDD hood pressure 1", "UDD hood pressure 2"], unit: kPa}
          - zone: UDD
            length: 6.0
            flow: up
            inlet: {tags: ["windbox 2 temperature"], unit: C}
            differential: {tags: ["windbox 2 pressure"], minus: ["UDD hood pressure 1", "UDD hood pressure 2"], unit: kPa}
          - zone: DDD
            length: 3.0
            flow: down
            inlet: {tags: ["DDD hood temperature"], unit: C}
            differential: {tags: ["windbox 3 pressure"], minus: ["DDD hood pressure 1", "DDD hood pressure 2"], unit: kPa}
            outlet: {tags: ["windbox 3 temperature"], unit: C}
            humidity: 0.03
            oxygen: 0.2
          - zone: DDD
            length: 6.0
            flow: down
            inlet: {tags: ["DDD hood temperature"], unit: C}
            differential: {tags: ["windbox 4 pressure"], minus: ["DDD hood pressure 1", "DDD hood pressure 2"], unit: kPa}
            outlet: {tags: ["windbox 4 temperature"], unit: C}
            humidity: 0.03
            oxygen: 0.2
          - zone: DDD
            length: 6.0
            flow: down
            inlet: {tags: ["DDD hood temperature"], unit: C}
            differential: {tags: ["windbox 5 pressure"], minus: ["DDD hood pressure 1", "DDD hood pressure 2"], unit: kPa}
            outlet: {tags: ["windbox 5 temperature"], unit: C}
            humidity: 0.03
            oxygen: 0.2
          - zone: PH
            length: 3.0
            flow: down
            inlet: {tags: ["PH hood temperature 1", "PH hood temperature 2"], unit: C}
            differential: {tags: ["windbox 6 pressure"], minus: ["PH hood pressure 1"], unit: kPa}
            outlet: {tags: ["windbox 6 temperature"], unit: C}
            humidity: 0.04
            oxygen: 0.19
          - zone: PH
            length: 6.0
            flow: down
            inlet: {tags: ["PH hood temperature 3", "PH hood temperature 4"], unit: C}
            differential: {tags: ["windbox 7 pressure"], minus: ["PH hood pressure 1"], unit: kPa}
            outlet: {tags: ["windbox 7 temperature"], unit: C}
            humidity: 0.04
            oxygen: 0.19
          - zone: PH
            length: 6.0
            flow: down
            inlet: {tags: ["PH hood temperature 5", "PH hood temperature 6"], unit: C}
            differential: {tags: ["windbox 8 pressure"], minus: ["PH hood pressure 1"], unit: kPa}
            outlet: {tags: ["windbox 8 temperature"], unit: C}
            humidity: 0.04
            oxygen: 0.19
          - zone: PH
            length: 6.0
            flow: down
            inlet: {tags: ["PH hood temperature 7", "PH hood temperature 8"], unit: C}
            differential: {tags: ["windbox 9 pressure"], minus: ["PH hood pressure 1"], unit: kPa}
            outlet: {tags: ["windbox 9 temperature"], unit: C}
            humidity: 0.04
            oxygen: 0.19
          - zone: F
            length: 6.0
            flow: down
            inlet: {tags: ["F hood temperature 1"], offset: -80.0, unit: C}
            differential: {tags: ["windbox 10 pressure"], minus: ["F hood pressure 1", "F hood pressure 2", "F hood pressure 3", "F hood pressure 4"], unit: kPa}
            outlet: {tags: ["windbox 10 temperature"], unit: C}
            humidity: 0.05
            oxygen: 0.17
          - zone: F
            length: 6.0
            flow: down
            inlet: {tags: ["F hood temperature 1"], unit: C}
            differential: {tags: ["windbox 11 pressure"], minus: ["F hood pressure 1", "F hood pressure 2", "F hood pressure 3", "F hood pressure 4"], unit: kPa}
            outlet: {tags: ["windbox 11 temperature"], unit: C}
            humidity: 0.05
            oxygen: 0.17
          - zone: F
            length: 6.0
            flow: down
            inlet: {tags: ["F hood temperature 2"], unit: C}
            differential: {tags: ["windbox 12 pressure"], minus: ["F hood pressure 1", "F hood pressure 2", "F hood pressure 3", "F hood pressure 4"], unit: kPa}
            outlet: {tags: ["windbox 12 temperature"], unit: C}
            humidity: 0.05
            oxygen: 0.17
          - zone: F
            length: 6.0
            flow: down
            inlet: {tags: ["F hood temperature 2"], unit: C}
            differential: {tags: ["windbox 13 pressure"], minus: ["F hood pressure 1", "F hood pressure 2", "F hood pressure 3", "F hood pressure 4"], unit: kPa}
            outlet: {tags: ["windbox 13 temperature"], unit: C}
            humidity: 0.05
            oxygen: 0.17
          - zone: AF
            length: 6.0
            flow: down
            inlet: {tags: ["AF hood temperature"], unit: C}
            differential: {tags: ["windbox 14 pressure"], minus: ["F hood pressure 1", "F hood pressure 2", "F hood pressure 3", "F hood pressure 4"], unit: kPa}
            outlet: {tags: ["windbox 14 temperature"], unit: C}
          - zone: AF
            length: 3.0
            flow: down
            inlet: {tags: ["AF hood temperature"], unit: C}
            differential: {tags: ["windbox 15 pressure"], minus: ["F hood pressure 1", "F hood pressure 2", "F hood pressure 3", "F hood pressure 4"], unit: kPa}
            outlet: {tags: ["windbox 15 temperature"], unit: C}
          - zone: "C1"
            length: 6.0
            flow: up
            inlet: {value: 25.0, unit: C}
            differential: {tags: ["windbox 16 pressure"], minus: ["C1 hood pressure 1"], unit: kPa}
          - zone: "C1"
            length: 6.0
            flow: up
            inlet: {value: 25.0, unit: C}
            differential: {tags: ["windbox 17 pressure"], minus: ["C1 hood pressure 1"], unit: kPa}
          - zone: "C1"
            length: 6.0
            flow: up
            inlet: {value: 25.0, unit: C}
            differential: {tags: ["windbox 18 pressure"], minus: ["C1 hood pressure 1"], unit: kPa}
          - zone: "C1"
            length: 6.0
            flow: up
            inlet: {value: 25.0, unit: C}
            differential: {tags: ["windbox 19 pressure"], minus: ["C1 hood pressure 1"], unit: kPa}
          - zone: "C1"
            length: 6.0
            flow: up
            inlet: {value: 25.0, unit: C}
            differential: {tags: ["windbox 20 pressure"], minus: ["C1 hood pressure 1"], unit: kPa}
          - zone: "C1"
            length: 6.0
            flow: up
            inlet: {value: 25.0, unit: C}
            differential: {tags: ["windbox 21 pressure"], minus: ["C1 hood pressure 1"], unit: kPa}
          - zone: "C2"
            length: 12.0
            flow: up
            inlet: {value: 25.0, unit: C}
            differential: {tags: ["C2 hood pressure 1"], unit: kPa}
    select:
      most_tags: 40               # with more tags than this, only the most telling are used
      roles: {}                   # for granulation, role: tag; they add the water and heat balance
      hit_within: 120.0           # for pellets, the error that still counts as a hit
    train:
      folds: null                 # validation folds; null leaves it to the recipe
      seed: 0                     # for the learners
      without: []                 # learners to leave out, by their names in the report
      window: null                # train on no more than this much history
      bounds: [null, null]        # physical limits of the target
    data: pellets                 # its directory under data/, which sensors may share; do not change
    gate:
      approval: auto              # manual: the gate only advises
      signs: {}                   # tag: "+" or "-"; a version with the other gain stays out
    limits:
      low: 1300.0                 # the specification; each limit adds the chance of being beyond it
      high: null
    stopped_after: null           # without readings for this long, `up` says so; null: five rows
    sql: {}                       # inboxes to fill from a database; see docs/deliveries.md
