project:
  type: website
  output-dir: _docs
  # This adds overview.md, which is the README, changelog.md and docs/.
  pre-render: ../scripts/stage_site.py

website:
  title: gltmn
  search: true
  page-navigation: true
  sidebar:
    style: floating
    collapse-level: 1
    contents:
      - text: Overview
        href: overview.md
      - docs/concepts.md
      - section: Tutorials
        contents:
          - index.ipynb
          - addresses.ipynb
          - examples/tables.ipynb
          - examples/class_incremental.ipynb
          - examples/frozen_encoder.ipynb
          - examples/digits.ipynb
          - examples/python.ipynb
      - section: Guides
        contents:
          - docs/usage.md
          - docs/corpora.md
          - docs/drift.md
          - docs/images.md
          - docs/feeds.md
          - docs/backbones.md
          - docs/trained.md
          - docs/extending.md
          - docs/sweeps.md
          - docs/export.md
          - docs/sharing.md
      - section: Reference
        contents:
          - docs/models.md
          - docs/parameters.md
          - docs/python.md
          - docs/report.md
          - docs/run-folder.md
          - run.ipynb
          - sweep.ipynb
          - explore.ipynb
      - section: Results
        contents:
          - docs/results.md
          - docs/reproduction.md
          - recall.ipynb
          - docs/cache.md
          - docs/documents.md
          - docs/tables.md
          - backbones.ipynb
          - docs/performance.md
          - docs/figures.md
      - section: The method
        contents:
          - 00_gltmn.ipynb
          - section: Experts
            contents: experts/*.ipynb
          - section: Mixers
            contents: mixers/*.ipynb
          - section: Trackers
            contents: trackers/*.ipynb
          - section: Models
            contents: models/*.ipynb
          - section: Baselines
            contents: baselines/*.ipynb
          - section: Pretrained models
            contents: pretrained/*.ipynb
      - section: The toolkit
        contents:
          - section: Parameters
            contents: config/*.ipynb
          - section: Reading files
            contents: data/readers/*.ipynb
          - section: Reading tables
            contents: data/tables/*.ipynb
          - section: Feeds
            contents: data/feeds/*.ipynb
          - section: Corpora and streams
            contents: data/*.ipynb
          - section: Evaluation
            contents: evaluation/*.ipynb
          - section: Run folders
            contents: runs/*.ipynb
          - section: Migrations
            contents: runs/migrations/*.ipynb
          - section: Documents in hindsight
            contents: documents/*.ipynb
          - section: Analysis
            contents: analysis/*.ipynb
          - section: Reports
            contents: report/*.ipynb
          - section: The ways in
            contents:
              - auto: "/0[1-9]_*.ipynb"
              - auto: "/[1-9][0-9]_*.ipynb"
          - section: Sweeps
            contents: sweeps/*.ipynb
          - section: Explorer
            contents: explorer/*.ipynb
          - section: Benchmarks
            contents: bench/*.ipynb
          - section: Foundations
            contents: core/*.ipynb
          - section: Kernels
            contents: kernels/*.ipynb
      - docs/development.md
      - changelog.md

tbl-colwidths: false

format:
  html:
    theme: cosmo
    toc: true
    html-math-method: mathml
    grid:
      body-width: 1150px
      margin-width: 180px
