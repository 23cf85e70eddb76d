# labnow's stages, for each sensor in params.yaml. Each is one Prefect flow.
# Outputs that change every night stay out of DVC's cache; a promoted version is added to it under models/.
stages:
  prepare:
    foreach: ${sensors}
    do:
      cmd: labnow stage prepare --sensor ${key}
      deps:
        - data/${item.data}
        - expectations/${key}.json
        - installed.txt
      params:
        - sensors.${key}.prepare
        - cutoffs.yaml:
            - cutoffs.${key}.encoder
            - cutoffs.${key}.select
      outs:
        - work/${key}/prepare/plant.npz: { cache: false, persist: true }
        - work/${key}/prepare/for-encoder.npz: { cache: false, persist: true }
        - work/${key}/prepare/for-select.npz: { cache: false, persist: true }
        - work/${key}/prepare/record.json: { cache: false, persist: true }
        - work/${key}/prepare/blocks: { cache: false, persist: true }

  encoder:
    foreach: ${sensors}
    do:
      cmd: labnow stage encoder --sensor ${key}
      deps:
        - work/${key}/prepare/for-encoder.npz
        - installed.txt
      params:
        - sensors.${key}.recipe
        - sensors.${key}.preset
        - sensors.${key}.seed
        - sensors.${key}.encoder
      outs:
        - work/${key}/encoder

  select:
    foreach: ${sensors}
    do:
      cmd: labnow stage select --sensor ${key}
      deps:
        - work/${key}/prepare/for-select.npz
        - work/${key}/encoder
        - installed.txt
      params:
        - sensors.${key}.recipe
        - sensors.${key}.preset
        - sensors.${key}.seed
        - sensors.${key}.select
      outs:
        - work/${key}/design.npz

  train:
    foreach: ${sensors}
    do:
      cmd: labnow stage train --sensor ${key}
      deps:
        - work/${key}/prepare/plant.npz
        - work/${key}/prepare/record.json
        - work/${key}/design.npz
        - installed.txt
      params:
        - sensors.${key}.prepare
        - sensors.${key}.train
        - sensors.${key}.gate.signs
        - cutoffs.yaml:
            - cutoffs.${key}
      outs:
        - work/${key}/candidate: { cache: false }
      metrics:
        - metrics/${key}.json: { cache: false, persist: true }
      plots:
        - metrics/${key}.csv: { cache: false, persist: true, template: scatter, x: lab, y: prediction, title: Candidate }
