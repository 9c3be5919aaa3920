# prepare -> validate -> train -> export -> calibrate -> evaluate for each model, then report.
# Stages read params.yaml themselves.
stages:
  code:
    desc: Hash each stage's code and initial weights, so that a change reruns what it affects.
    cmd: roadeye fingerprint
    always_changed: true
    outs:
      - build/fingerprints: {persist: true}

  demo:
    cmd: roadeye demo
    deps:
      - build/fingerprints/demo
    params: [demo.seed, demo.crack_frames, demo.lane_frames]
    outs:  # Persistent, or DVC would delete any files that someone had put there.
      - data/raw/cracks: {persist: true}
      - data/raw/lanes: {persist: true}

  prepare:
    foreach: ${models}
    do:
      cmd: roadeye prepare ${item}
      deps:
        - data/raw/${item}
        - build/fingerprints/${item}/prepare
      params: ["${item}.data", "${item}.split", "${item}.prepare"]
      outs:
        - data/prepared/${item}
        - data/splits/${item}.jsonl: {cache: false, persist: true}

  validate:
    foreach: ${models}
    do:
      cmd: roadeye validate ${item}
      deps:
        - data/prepared/${item}/manifest.json
        - build/fingerprints/${item}/validate
      outs: ["build/${item}/validated.json"]

  train:
    foreach: ${models}
    do:
      cmd: roadeye train ${item}
      deps:
        - build/${item}/validated.json
        - data/prepared/${item}/preprocessing.json
        - data/prepared/${item}/train
        - data/prepared/${item}/val
        - build/fingerprints/${item}/train
        - build/fingerprints/${item}/weights
      params: ["${item}.model", "${item}.train"]
      outs: ["build/${item}/trained"]

  export:
    foreach: ${models}
    do:
      cmd: roadeye export ${item}
      deps:
        - build/${item}/trained
        - build/fingerprints/${item}/export
      params: ["${item}.export"]
      outs: ["build/${item}/exported"]

  calibrate:
    foreach: ${models}
    do:
      cmd: roadeye calibrate ${item}
      deps:
        - build/${item}/exported
        - data/prepared/${item}/val
        - build/fingerprints/${item}/calibrate
      params: ["${item}.calibrate"]
      outs: ["build/${item}/calibration.json"]

  evaluate:
    foreach: ${models}
    do:
      cmd: roadeye evaluate ${item}
      deps:
        - data/raw/${item}
        - data/prepared/${item}
        - build/${item}/trained
        - build/${item}/exported
        - build/${item}/calibration.json
        - build/fingerprints/${item}/evaluate
      params: ["${item}"]
      outs: ["models/${item}", "reports/${item}/details"]
      metrics:
        - reports/${item}/metrics.json: {cache: false}
      plots:
        - reports/${item}/history.csv: {cache: false, x: epoch, y: val_score}

  demo_survey:
    cmd: roadeye demo --survey
    deps:
      - models
      - build/fingerprints/demo_survey
    params: [models, demo]
    outs: [reports/survey]

  report:
    cmd: roadeye report
    deps:
      - models
      - reports/survey
      - build/fingerprints/report
    params: [models]
    outs: [reports/index.html]
