# No contraction: the extended-precision sums rely on each rounding happening where it is written.
kernel_args = ['-ffp-contract=off', '-fno-math-errno', '-Wall', '-Wextra']

targets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  targets += {
    'avx2': ['-mavx2', '-mfma'],
    'avx512': ['-mavx512f', '-mavx512dq', '-mavx512vl', '-mfma'],
  }
endif

target_libraries = []
dispatch_args = []
foreach name, flags : targets
  target_libraries += static_library(
    'hetreg_' + name,
    'target.c',
    c_args: kernel_args + flags + ['-DHR_TARGET=' + name],
    gnu_symbol_visibility: 'hidden',
  )
  dispatch_args += '-DHR_HAVE_' + name.to_upper()
endforeach

math_library = meson.get_compiler('c').find_library('m', required: false)
kernel_headers = include_directories('.')
stable_interface = declare_dependency(sources: files('api.c'))
kernels = declare_dependency(
  link_with: static_library(
    'hetreg',
    'dispatch.c',
    c_args: kernel_args + dispatch_args,
    link_with: target_libraries,
    gnu_symbol_visibility: 'hidden',
  ),
  dependencies: math_library,
)

# Each job is jobs/NAME.c here, and _kernels/NAME.pyx in the package.
jobs = {}
foreach job : [
  'rolling',
  'scan',
  'cell_weights',
  'batch_clusters',
  'batch_quantile',
  'batch_scale',
  'keyed_states',
  'within',
  'pair_meats',
]
  builds = []
  foreach name, flags : targets
    builds += static_library(
      job + '_' + name,
      'jobs' / job + '.c',
      c_args: kernel_args + flags + ['-DHR_TARGET=' + name, '-Wno-unused-function'],
      gnu_symbol_visibility: 'hidden',
    )
  endforeach
  jobs += {job: declare_dependency(link_with: builds, dependencies: math_library)}
endforeach

# The sources are installed too: hetreg.get_include() points at them.
install_subdir(
  '.',
  install_dir: py.get_install_dir() / 'hetreg' / 'include',
  strip_directory: true,
  exclude_files: ['meson.build'],
  install_tag: 'python-runtime',
)
