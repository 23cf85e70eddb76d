# Stages of the source checkout alone: they make what `labnow init` would have been given.
stages:
  installed:
    wdir: ..
    cmd: labnow stage installed
    deps: [src/pipeline, flows, constraints.txt]
    outs:
      - installed.txt: { cache: false, persist: true }

  simulate:
    foreach: [granulation, pellets]
    do:
      wdir: ..
      cmd: labnow stage simulate --sensor ${item}
      deps: [src/pipeline/simulate, src/pipeline/physics]
      outs:
        # Without `persist`, DVC would empty the inboxes.
        - data/${item}: { persist: true }
