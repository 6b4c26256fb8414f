project:
  type: website
  output-dir: _docs

website:
  title: gltmn
  search: true
  sidebar:
    style: floating
    collapse-level: 1
    contents:
      - index.ipynb
      - 00_gltmn.ipynb
      - run.ipynb
      - sweep.ipynb
      - explore.ipynb
      - recall.ipynb
      - addresses.ipynb
      - backbones.ipynb
      - examples/digits.ipynb
      - examples/class_incremental.ipynb
      - examples/frozen_encoder.ipynb
      - section: Models
        contents: models/*
      - section: Trackers
        contents: trackers/*
      - section: Experts
        contents: experts/*
      - section: Mixers
        contents: mixers/*
      - section: Baselines
        contents: baselines/*
      - section: Pretrained models
        contents: pretrained/*
      - section: Data
        contents: data/*
      - section: Parameters
        contents: config/*
      - section: The registry
        contents: registry/*
      - section: Training
        contents: training/*
      - section: Run folders
        contents: runs/*
      - section: Experiments
        contents: experiments/*
      - section: Trials
        contents: trials/*
      - section: Analysis
        contents: analysis/*
      - section: Report
        contents: report/*
      - section: Explorer
        contents: explorer/*
      - section: Speed
        contents: bench/*
      - section: Commands
        contents: commands/*
      - section: Foundations
        contents: core/*

format:
  html:
    theme: cosmo
    toc: true
    html-math-method: mathml
    grid:
      body-width: 1150px
      margin-width: 180px
