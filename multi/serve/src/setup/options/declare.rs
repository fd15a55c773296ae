//! The macro that turns the declarations into `CompileOptions`, its methods and `OptionInfo::ALL`.

macro_rules! compile_options {
    (
        values {$(
            $(#[doc = $doc:literal])+
            $name:ident: $type:ty $(= $default:literal)? $(, $change:ident = $changed:literal)*;
        )*}
        others {$(
            $(#[doc = $other_doc:literal])+
            $field:ident: $field_type:ty $(, $other_change:ident = $other_changed:literal)*;
            fn $method:ident($($argument:ident: $argument_type:ty),*) $body:block
        )*}
        rust_only {$($rust_field:ident: $rust_type:ty,)*}
    ) => {
        /// How to compile and run a model. The defaults need no tuning.
        ///
        /// ```no_run
        /// # use infermux_multi as infermux;
        /// let options = infermux::CompileOptions::new().strict(true).set("GPU", "precision", "fp16").cache_dir("cache");
        /// ```
        #[derive(Clone)]
        #[must_use]
        pub struct CompileOptions {
            $(pub(crate) $name: declare::compile_options!(@type $type $(, $default)?),)*
            $(pub(crate) $field: $field_type,)*
            $(pub(crate) $rust_field: $rust_type,)*
        }

        impl Default for CompileOptions {
            fn default() -> Self {
                Self {
                    $($name: declare::compile_options!(@default $($default)?),)*
                    $($field: Default::default(),)*
                    $($rust_field: Default::default(),)*
                }
            }
        }

        impl std::fmt::Debug for CompileOptions {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct("CompileOptions")
                    $(.field(stringify!($name), &self.$name))*
                    $(.field(stringify!($field), &self.$field))*
                    .finish_non_exhaustive()
            }
        }

        impl CompileOptions {
            $(
                $(#[doc = $doc])+
                pub fn $name(self, $name: $type) -> Self {
                    Self { $name: $name.into(), ..self }
                }
            )*
            $(
                $(#[doc = $other_doc])+
                pub fn $method(mut self, $($argument: $argument_type),*) -> Self {
                    let $field = &mut self.$field;
                    $body;
                    self
                }
            )*
        }

        impl OptionInfo {
            /// Every option that can be given as text.
            pub const ALL: &[Self] = &[
                $(Self {
                    $(default: Some(concat!($default)),)?
                    $($change: $changed,)*
                    ..declare::compile_options!(@info $name: $type, $name($type), $($doc)+)
                },)*
                $(Self {
                    $($other_change: $other_changed,)*
                    ..declare::compile_options!(@info $field: $field_type, $method($($argument_type),*), $($other_doc)+)
                },)*
            ];
        }
    };

    (@type $type:ty) => { Option<$type> };
    (@type $type:ty, $default:literal) => { $type };

    (@default) => { None };
    (@default $text:literal) => { values::Value::parse(concat!($text).as_ref()).expect("the declared default is valid") };

    (@info $field:ident: $type:ty, $method:ident($($argument_type:ty),*), $($doc:literal)+) => {
        OptionInfo {
            key: stringify!($method),
            keyword: stringify!($method),
            method: concat!(stringify!($method), "(", stringify!($($argument_type),*), ")"),
            kind: <$type as values::Field>::KIND,
            default: None,
            in_command: true,
            doc: concat!($($doc, "\n"),+),
            read: |options, names, text| values::Field::read(&mut options.$field, names, text),
        }
    };
}

pub(super) use compile_options;
