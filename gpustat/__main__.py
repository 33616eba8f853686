from gpustat._cli import main

main()
