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
      - 09_extend.ipynb
      - section: Models
        contents: models/*
      - section: Baselines
        contents: baselines/*
      - section: Data
        contents: data/*
      - section: Modules
        contents: modules/**
      - section: Foundations
        contents: [00_errors.ipynb, 01_progress.ipynb, 02_state.ipynb, 02_seeding.ipynb]
      - section: Settings
        contents: [03_readers.ipynb, 04_choices.ipynb, 05_presets.ipynb, 06_config.ipynb]
      - section: The registry
        contents: [07_cost.ipynb, 08_registry.ipynb, 10_fingerprint.ipynb, 11_catalogue.ipynb]
      - section: Experiments
        contents: [12_metrics.ipynb, 13_causality.ipynb, 14_training.ipynb, 15_experiment.ipynb, 16_scoring.ipynb, 16_trained.ipynb]
      - section: Run folders
        contents: runs/*
      - section: Sweeps
        contents: [17_sweep.ipynb, 18_reproduce.ipynb]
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
        contents: [19_notebook.ipynb, 20_cli.ipynb, 21_papermill_hook.ipynb, 22_moves.ipynb]

format:
  html:
    theme: cosmo
    toc: true
    html-math-method: mathml
    grid:
      body-width: 1150px
      margin-width: 180px
