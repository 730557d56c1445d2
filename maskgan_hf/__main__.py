from maskgan_command import main

raise SystemExit(main())
