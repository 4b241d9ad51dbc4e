from fastelm.cli import main

raise SystemExit(main())
