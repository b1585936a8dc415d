from synthgate.cli.main import main

raise SystemExit(main())
