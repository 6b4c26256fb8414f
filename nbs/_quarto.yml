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
      - run.ipynb
      - sweep.ipynb
      - explore.ipynb
      - recall.ipynb
      - addresses.ipynb
      - backbones.ipynb
      - 10_extend.ipynb
      - section: Models
        contents: models/*
      - section: Baselines
        contents: baselines/*
      - section: Pretrained models
        contents: pretrained/*
      - section: Data
        contents: data/*
      - section: Modules
        contents: modules/**
      - section: Foundations
        contents: [00_errors.ipynb, 01_progress.ipynb, 02_seeding.ipynb, 03_state.ipynb, 03_threads.ipynb]
      - section: Settings
        contents: [04_readers.ipynb, 05_choices.ipynb, 06_presets.ipynb, 07_config.ipynb]
      - section: The registry
        contents: [08_cost.ipynb, 09_registry.ipynb, 11_fingerprint.ipynb, 12_catalogue.ipynb]
      - section: Experiments
        contents: [13_metrics.ipynb, 14_causality.ipynb, 15_training.ipynb, 16_experiment.ipynb, 17_scoring.ipynb, 18_trained.ipynb]
      - section: Run folders
        contents: runs/*
      - section: Sweeps
        contents: [19_sweeps.ipynb, 20_reproduce.ipynb]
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
        contents: [21_notebook.ipynb, 22_cli.ipynb, 23_papermill_hook.ipynb, 24_moves.ipynb]

format:
  html:
    theme: cosmo
    toc: true
    html-math-method: mathml
    grid:
      body-width: 1150px
      margin-width: 180px
