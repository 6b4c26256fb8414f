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
      - 12_extend.ipynb
      - section: Settings
        contents: [00_errors.ipynb, 01_config.ipynb, 02_presets.ipynb]
      - section: Data
        contents: data/*
      - section: Models
        contents: models/*
      - section: Kinds of module
        contents: modules/*
      - section: Recall
        contents: recall/*
      - section: Experiments
        contents: [03_metrics.ipynb, 04_training.ipynb, 05_experiment.ipynb, 06_trained.ipynb]
      - section: Run folders
        contents: runs/*
      - section: Sweeps
        contents: [10_sweep.ipynb, 11_reproduce.ipynb]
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
      - section: GPU
        contents: gpu/*
      - section: Commands
        contents: [07_notebook.ipynb, 08_cli.ipynb, 09_papermill_hook.ipynb]

format:
  html:
    theme: cosmo
    toc: true
    html-math-method: mathml
    grid:
      body-width: 1150px
      margin-width: 180px
