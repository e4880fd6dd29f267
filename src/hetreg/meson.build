numpy_headers = run_command(
  py,
  ['-c', 'import numpy; print(numpy.get_include())'],
  check: true,
).stdout().strip()

numpy_random = meson.get_compiler('c').find_library(
  'npyrandom',
  dirs: numpy_headers / '..' / '..' / 'random' / 'lib',
)

modules = {'_kernels/equality': [numpy_random]}
modules += {'cython_api': [stable_interface], '_kernels/target': [kernels]}
foreach name : ['arrow', 'batch', 'blas', 'codes', 'column', 'quantile', 'rows', 'solution', 'text_codes']
  modules += {'_kernels' / name: []}
endforeach
foreach name, job : jobs
  modules += {'_kernels' / name: [job]}
endforeach

fs = import('fs')
foreach path, dependencies : modules
  py.extension_module(
    fs.name(path),
    path + '.pyx',
    c_args: ['-I' + numpy_headers, '-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION'],
    cython_args: [
      '-I' + meson.project_source_root() / 'src',
      '-Xboundscheck=False,wraparound=False,cdivision=True,initializedcheck=False',
    ],
    include_directories: kernel_headers,
    dependencies: dependencies,
    subdir: fs.parent('hetreg' / path),
    install: true,
  )
endforeach

install_subdir(
  '.',
  install_dir: py.get_install_dir() / 'hetreg',
  strip_directory: true,
  exclude_files: ['meson.build'],
  install_tag: 'python-runtime',
)
