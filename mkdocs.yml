site_name: adversharing
theme: readthedocs
nav:
  - index.md
  - adaptation.md
  - blocks.md
  - objectives.md
  - recurrent.md
  - examples.md
  - intent.md
  - chat.md
  - training.md
  - gpu.md
  - formats.md
  - data.md
  - adaptation-results.md
  - speed.md
  - accuracy.md
  - api.md
  - architecture.md
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.snippets:
      check_paths: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            members_order: source
            show_root_heading: true
            show_root_full_path: false
            show_source: false
