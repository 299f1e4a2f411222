//! Keeps imports going one way: down the table in docs/architecture.md, and never in a circle.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{Attribute, ItemMod, ItemUse, UseTree, visit::Visit};

/// A module's path from the crate's root, such as `["route", "snapshot"]`.
type Module = Vec<String>;

/// The files that each file imports from.
type Imports = BTreeMap<Module, BTreeSet<Module>>;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// These stand above every module, and nothing imports them.
const ENTRY_POINTS: [&str; 3] = ["lib", "main", "fuzz"];

#[test]
fn modules_import_only_from_those_below_them() {
    let order = documented_order();
    let rank = |module: &Module| {
        let rank = order.iter().position(|name| *name == module[0]);
        rank.unwrap_or_else(|| panic!("docs/architecture.md does not list `{}`", module[0]))
    };

    let mut upwards = Vec::new();
    for (file, imported) in imports(&sources()) {
        let own = rank(&file);
        for other in imported.iter().filter(|other| rank(other) < own) {
            upwards.push(format!("{} imports {}", file.join("::"), other.join("::")));
        }
    }

    assert!(upwards.is_empty(), "{upwards:#?}");
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let circle = files_in_circles(imports(&sources()));

    assert!(circle.is_empty(), "{circle:#?}");
}

#[test]
fn a_circle_is_found_however_its_imports_are_written() {
    let sources = [
        ("a", "mod b; fn f() { b::g() }"),
        ("a::b", "use crate::{c as other}; fn g() { other::d::h() }"),
        ("c", "mod d; #[cfg(test)] mod tests { use crate::a::f; }"),
        ("c::d", "use super::super::a::*;"),
    ];
    let sources = sources.map(|(name, text)| {
        let module = name.split("::").map(String::from).collect();
        (module, text.to_owned())
    });

    let circle = files_in_circles(imports(&sources.into()));

    assert_eq!(circle, ["a", "a::b", "c::d"]);
}

/// The first column of the table of modules.
fn documented_order() -> Vec<String> {
    let text = fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    let (_, section) = text.split_once("## Modules").unwrap();

    section
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split_once('`'))
        .map(|(name, _)| name.to_owned())
        .collect()
}

/// The text of every file in src, except entry points and tests.
fn sources() -> BTreeMap<Module, String> {
    let mut sources = BTreeMap::new();
    let mut folders = vec![(Path::new(ROOT).join("src"), Module::new())];

    while let Some((folder, parent)) = folders.pop() {
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            let name = path.file_stem().unwrap().to_str().unwrap();
            if name.starts_with("test") || (parent.is_empty() && ENTRY_POINTS.contains(&name)) {
                continue;
            }

            let module = [parent.clone(), vec![name.to_owned()]].concat();
            if path.is_dir() {
                folders.push((path, module));
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                sources.insert(module, fs::read_to_string(&path).unwrap());
            }
        }
    }

    sources
}

fn imports(sources: &BTreeMap<Module, String>) -> Imports {
    let mut imports = Imports::new();

    for (module, text) in sources {
        let mut mentions = Mentions::default();
        mentions.visit_file(&syn::parse_file(text).unwrap());

        let imported = imports.entry(module.clone()).or_default();
        for path in &mentions.paths {
            let mut path = mentions.absolute(module, path);

            // From the item up to the file that holds it.
            while !path.is_empty() && !sources.contains_key(&path) {
                path.pop();
            }
            if !path.is_empty() && path != *module {
                imported.insert(path);
            }
        }
    }

    imports
}

/// Drops files at either end of a chain of imports, until only those on a circle are left.
fn files_in_circles(mut imports: Imports) -> Vec<String> {
    loop {
        let before = imports.clone();
        imports.retain(|file, imported| {
            let imports_any = imported.iter().any(|other| before.contains_key(other));
            let is_imported = before.values().any(|others| others.contains(file));
            imports_any && is_imported
        });

        if imports.len() == before.len() {
            return imports.keys().map(|file| file.join("::")).collect();
        }
    }
}

/// The paths that one file mentions outside its tests, as they are written.
#[derive(Default)]
struct Mentions {
    paths: Vec<Module>,
    /// What each name that `use` brings in stands for.
    aliases: BTreeMap<String, Module>,
}

impl Mentions {
    fn absolute(&self, file: &Module, path: &Module) -> Module {
        let path = match self.aliases.get(&path[0]) {
            Some(alias) => [alias, &path[1..]].concat(),
            None => path.clone(),
        };

        let mut absolute = file.clone();
        for segment in path {
            match segment.as_str() {
                "crate" => absolute.clear(),
                "super" => absolute.truncate(absolute.len().saturating_sub(1)),
                "self" => {}
                _ => absolute.push(segment),
            }
        }

        absolute
    }

    fn add_use(&mut self, mut path: Module, tree: &UseTree) {
        let (item, alias) = match tree {
            UseTree::Name(it) => (&it.ident, &it.ident),
            UseTree::Rename(it) => (&it.ident, &it.rename),
            UseTree::Glob(_) => return self.paths.push(path),
            UseTree::Path(it) => {
                path.push(it.ident.to_string());
                return self.add_use(path, &it.tree);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use(path.clone(), tree);
                }
                return;
            }
        };

        let alias = if alias == "self" {
            path[path.len() - 1].clone()
        } else {
            alias.to_string()
        };

        path.push(item.to_string());
        self.aliases.insert(alias, path.clone());
        self.paths.push(path);
    }
}

impl Visit<'_> for Mentions {
    fn visit_item_mod(&mut self, module: &ItemMod) {
        if !is_for_tests(&module.attrs) {
            syn::visit::visit_item_mod(self, module);
        }
    }

    fn visit_item_use(&mut self, import: &ItemUse) {
        if !is_for_tests(&import.attrs) {
            self.add_use(Module::new(), &import.tree);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A single word is a local name, or an import that is counted already.
        if path.segments.len() > 1 {
            let segments = path.segments.iter().map(|it| it.ident.to_string());
            self.paths.push(segments.collect());
        }

        syn::visit::visit_path(self, path);
    }

    /// `pub(in path)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        let condition = attribute.parse_args::<syn::Ident>();
        attribute.path().is_ident("cfg") && condition.is_ok_and(|it| it == "test")
    })
}
